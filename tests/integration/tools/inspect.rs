//! `morsel inspect`.

use super::{fill, run};
use crate::support::{Redis, cmd};

#[test]
fn it_shows_how_the_key_is_stored_in_each_database_and_never_the_value() {
    let redis = Redis::start();
    let mut client = redis.client();
    client.run("SET k $big EX 100000; SET small hunter2; SELECT 2");
    fill(&mut client, "RPUSH k", 6000, false);
    run(&redis, "inspect small").exits(0).says("natively").says("7 bytes").omits("hunter2");
    run(&redis, "inspect k").exits(0).says("morsel migrate").says("1d 3h").says("elements    6,000");
    run(&redis, "migrate").exits(0);
    run(&redis, "inspect k --db 0").exits(0).says("chunked").says("200,000 bytes").says("whole").omits("list");
    redis.client().call(cmd!("DEL", redis.chunks()[0]));
    run(&redis, "inspect k").exits(0).says("DAMAGED: 1 chunk missing");
    run(&redis, "inspect absent").exits(1).says("no key absent in any database");
}
