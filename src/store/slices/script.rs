//! Links the Lua for sliced keys so that what is not used costs nothing: Redis builds a function only when it gets there.

use crate::command::{Command, Keys, SLICED, Shape, Sliced};
use crate::store::linker::{Body, Linker};

/// The script that stands in for a client's command. It answers like an [`crate::store::Entry::Handler`].
pub(in crate::store) fn entry_code(linker: &Linker, row: &Sliced) -> String {
    if row.is_limited {
        return limited_code(linker, row);
    }
    let quick = row.quick.map(|quick| {
        let save = if row.adds() { "save_quick_keys()" } else { "" };
        format!("do local done,reply=pcall({quick},ARGV){save}if done and reply~=nil then return{{0,reply}}end end ")
    });
    let full = format!("local reply=emulate({},ARGV)return{{garbage,reply}}", full_handler(row));
    linker.link_in_turn(&[&quick.unwrap_or_default(), &full])
}

/// The handlers and the limits together need more names than a function may have, so each gets a block.
fn limited_code(linker: &Linker, row: &Sliced) -> String {
    let parts = [row.handler, "sliced_within_limit", row.usual().unwrap_or("run")];
    let statements = Vec::from_iter(parts.iter().zip(1..).map(|(name, at)| format!("chosen[{at}]={name} ")));
    let last = "local reply=emulate(function(a)return serve_sliced(chosen[2](chosen[1]),a,chosen[3])end,ARGV)\
                return{garbage,reply}";
    format!("local chosen={{}}{}", linker.link_body(&Body { statements: &statements, last }))
}

/// The script of `lua/slices/gathering.lua`, for a row that [`gathers`](Sliced::gathers).
pub(in crate::store) fn gathered_code(linker: &Linker, row: &Sliced) -> String {
    let quick = row.quick.unwrap_or("error");
    linker.link_in_turn(&[
        &format!("local replies,deferred=answer_quickly({quick},ARGV)if not deferred[1]then return replies end "),
        &format!("return answer_deferred({},replies,deferred,{})", full_handler(row), row.adds()),
    ])
}

fn full_handler(row: &Sliced) -> String {
    format!("function(a)return serve_sliced({},a,{})end", row.handler, row.usual().unwrap_or("run"))
}

/// The bodies of two functions of the prelude: one gives `may_be_sliced`, and the other the library's `intercept`.
/// `handlers` are the statements that fill the table for plain and chunked keys.
pub(in crate::store) fn in_prelude(linker: &Linker, handlers: &[String], commands: &[&Command]) -> (String, String) {
    let rows = || SLICED.iter().filter_map(|row| Some((row, commands.iter().find(|it| it.name == row.name)?)));
    if rows().next().is_none() {
        return (String::new(), linker.link_body(&Body { statements: handlers, last: "return intercept" }));
    }
    let names = |has_one_key: bool| {
        let chosen = rows().filter(|(_, it)| (it.keys == Keys::Span { first: 1, last: 1, step: 1 }) == has_one_key);
        let names: Vec<&str> = chosen.map(|(row, _)| row.name).filter(|name| !name.starts_with("sort")).collect();
        format!("' {} {}'", names.join(" "), if has_one_key { "" } else { "sort sort_ro " })
    };
    let test = linker.link("return may_be_sliced");
    let test = test.replace("ONE_KEY_NAMES", &names(true)).replace("OTHER_NAMES", &names(false));

    let entries: Vec<String> = rows().map(|(row, command)| row_statement(row, command)).collect();
    let (outer, inner) = linker.link_nested(
        &Body { statements: handlers, last: "local whole=intercept sliced_entry=function(name)sliced_entry=" },
        &Body { statements: &entries, last: "return sliced_entry_for " },
    );
    (test, format!("{outer}(function(){inner}end)()return sliced_entry(name)end return whole"))
}

fn row_statement(row: &Sliced, command: &Command) -> String {
    let shape = match row.shape {
        Shape::Plain => "",
        Shape::Integer => ",'integer'",
        Shape::Map => ",'map'",
        Shape::Set => ",'set'",
        Shape::Pairs => ",'pairs','withvalues'",
        Shape::Scored => ",'scored','withscores'",
    };
    format!("sliced_rows['{}']={{{},{}{shape}}}", row.name, row.handler, command.arity)
}
