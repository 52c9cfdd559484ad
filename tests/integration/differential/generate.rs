//! Makes a program from a seed.

use super::ROUND;
use super::grammar::{ALIASES, COMMANDS};
use super::program::{INTERPRETER, Program, Step};
use crate::support::{Command, KIB, MANIFEST_LEN, Protocol, Redis, Rng, cmd, json, payload};

/// Few, so that commands meet. `k1` to `k4` are what SORT's patterns reach.
const KEYS: &[&[u8]] = &[b"k1", b"k1", b"k1", b"k2", b"k2", b"k2", b"k3", b"k4", b"{k1}:tagged", b"}{\r\n\0\xff", b""];
const JUNK: &[&[u8]] = &[b"", b"junk", b"-1", b"1.5", b"99999999999999999999"];

pub struct Generator {
    chunk_sizes: [usize; 2],
    /// Each template as often as its weight says.
    templates: Vec<&'static str>,
    has_functions: bool,
    /// For a cluster: the hash tag that all keys share.
    tag: Option<String>,
}

impl Generator {
    pub fn new(chunk_sizes: [usize; 2], server: &Redis, tag: Option<String>) -> Self {
        let mut templates = Vec::new();
        for &(weight, template) in COMMANDS {
            let name = template.split([' ', '|', ',']).next().expect("a command's name");
            // LCS takes quadratic time and memory.
            if template.contains("LCS") && chunk_sizes[0] > KIB {
                continue;
            }
            let spans_slots = ["db", "FLUSH", "glob", "DBSIZE", "RANDOMKEY", "list", "PING"];
            if tag.is_some() && spans_slots.iter().any(|part| template.contains(part)) {
                continue;
            }
            // A command that this server lacks is still worth an occasional try.
            templates.extend([template].repeat(if server.has_command(name) { 3 * weight } else { 1 }));
        }
        Self { chunk_sizes, templates, has_functions: server.has_command("FCALL"), tag }
    }

    pub fn program(&self, seed: u64) -> Program {
        // A flush also sweeps away whatever earlier programs leaked, so most of a round goes without.
        let may_flush = seed % ROUND < ROUND / 4 && self.tag.is_none();
        let mut writer = Writer { generator: self, rng: Rng(seed), may_flush, key: b"", ttls: 0, steps: Vec::new() };
        writer.push_all(0, false, "SET key value ; MSET key value key value");
        for _ in 0..writer.rng.range(4..20) {
            writer.block();
        }
        Program { seed, protocol: writer.rng.pick(&Protocol::BOTH), steps: writer.steps }
    }
}

struct Writer<'a> {
    generator: &'a Generator,
    rng: Rng,
    may_flush: bool,
    /// The key that was named last.
    key: &'static [u8],
    ttls: usize,
    steps: Vec<Step>,
}

impl Writer<'_> {
    fn block(&mut self) {
        let client = self.rng.range(0..2);
        match self.rng.range(0..11) {
            0..4 => self.action(client, false),
            10 => {
                let template = self.template();
                for at in 0..self.rng.range(3..8) {
                    let commands = self.commands_from(template);
                    self.push(client, at > 0, commands);
                }
            }
            4..7 => (0..self.rng.range(2..10)).for_each(|at| self.action(client, at > 0)),
            _ => self.transaction(client),
        }
    }

    fn transaction(&mut self, client: usize) {
        let pipelined = self.rng.one_in(2);
        if self.rng.one_in(3) {
            self.push_all(client, pipelined, "WATCH +key");
            for _ in 0..self.rng.range(0..3) {
                let anyone = self.rng.range(0..2);
                self.action(anyone, pipelined);
            }
        }
        self.push_all(client, pipelined, "MULTI");
        for _ in 0..self.rng.range(0..7) {
            match self.rng.range(0..40) {
                0..3 => self.action(1 - client, false),
                3..5 if self.may_flush => self.push_all(client, pipelined, "FLUSHDB|SWAPDB,db,db"),
                5 => self.push_all(client, pipelined, "MULTI|WATCH,key|UNWATCH"),
                _ => self.action(client, pipelined),
            }
        }
        let end = if self.rng.one_in(8) { "DISCARD" } else { "EXEC" };
        self.push_all(client, pipelined, end);
    }

    fn action(&mut self, client: usize, pipelined: bool) {
        if self.rng.one_in(6) {
            return self.script(client, pipelined);
        }
        let commands = self.commands();
        self.push(client, pipelined, commands);
    }

    fn script(&mut self, client: usize, pipelined: bool) {
        let first_lines = ["", "", "redis.setresp(3)\n", "#!lua\n"];
        let source = format!("{}{INTERPRETER}", self.rng.pick(&first_lines)).into_bytes();
        let head = match self.rng.range(0..12) {
            0..3 if self.generator.tag.is_none() => {
                let anyone = self.rng.range(0..2);
                self.push(anyone, pipelined, vec![cmd!("SCRIPT LOAD", source)]);
                if self.rng.one_in(20) {
                    self.push_all(client, pipelined, "SCRIPT FLUSH");
                }
                cmd!("EVALSHA", sha1_smol::Sha1::from(source).digest().to_string())
            }
            3..6 if self.generator.has_functions => self.rng.pick(&["FCALL run", "FCALL run", "FCALL_RO look"]).into(),
            6 if self.generator.has_functions => cmd!("EVAL_RO", source),
            _ => cmd!("EVAL", source),
        };
        // The declared keys have nothing to do with the keys that the script uses.
        let command = head
            .with(&self.expand(if self.generator.tag.is_some() { "1,key|2,key,key" } else { "0|1,key|2,key,key" })[0]);
        let commands: Vec<_> = (0..self.rng.range(1..6)).flat_map(|_| self.commands()).collect();
        let calls = commands.into_iter().map(|call| (self.rng.pick(&["call", "pcall", "pcall"]), call)).collect();
        self.steps.push(Step { client, pipelined, command, calls });
    }

    fn push_all(&mut self, client: usize, pipelined: bool, template: &str) {
        let commands = self.expand(template);
        self.push(client, pipelined, commands);
    }

    fn push(&mut self, client: usize, pipelined: bool, commands: Vec<Command>) {
        self.steps.extend(commands.into_iter().map(|command| Step { client, pipelined, command, calls: Vec::new() }));
    }

    fn template(&mut self) -> &'static str {
        let template = self.rng.pick(&self.generator.templates);
        if template.starts_with("FLUSH") && !self.may_flush { self.template() } else { template }
    }

    fn commands(&mut self) -> Vec<Command> {
        let template = self.template();
        self.commands_from(template)
    }

    fn commands_from(&mut self, template: &str) -> Vec<Command> {
        let mut commands = self.expand(template);
        // A spoilt SCAN might be a partial one, whose reply is open.
        // Redis 8.8 answers twice to a SET with GET and a malformed digest.
        let has_digest = commands[0].name() == "SET" && commands[0].0.iter().any(|arg| arg.starts_with(b"@digest"));
        let may_spoil = commands.len() == 1 && !template.starts_with("SCAN") && !has_digest;
        if may_spoil && self.generator.tag.is_none() && self.rng.one_in(16) {
            self.spoil(&mut commands[0].0);
        }
        commands
    }

    fn spoil(&mut self, args: &mut Vec<Vec<u8>>) {
        let junk = self.rng.pick(JUNK).to_vec();
        match self.rng.range(0..4) {
            0 if args.len() > 1 => drop(args.pop()),
            1 if args.len() > 2 => {
                let at = self.rng.range(2..args.len());
                args[at] = junk;
            }
            2 => args.push(junk),
            _ => args.iter_mut().filter(|arg| arg.len() < 12).for_each(|arg| arg.make_ascii_lowercase()),
        }
    }

    fn expand(&mut self, template: &str) -> Vec<Command> {
        let mut commands = Vec::new();
        for words in template.split(" ; ") {
            let mut args = Vec::new();
            words.split(' ').for_each(|word| self.word(word, &mut args));
            commands.push(Command(args));
        }
        commands
    }

    fn word(&mut self, word: &str, args: &mut Vec<Vec<u8>>) {
        let (times, choices) = match word.split_at(1) {
            ("?", choices) => (self.rng.range(0..2), choices),
            ("+", choices) => (self.rng.range(1..5), choices),
            _ => (1, word),
        };
        for _ in 0..times {
            for token in self.rng.pick(&choices.split('|').collect::<Vec<_>>()).split(',') {
                match ALIASES.iter().find(|(name, _)| *name == token) {
                    Some((_, alias)) => self.word(alias, args),
                    None => args.push(self.argument(token)),
                }
            }
        }
    }

    fn argument(&mut self, token: &str) -> Vec<u8> {
        const YEAR_2096: i64 = 4_000_000_000;
        let number = match token {
            "key" => {
                self.key = self.rng.pick(KEYS);
                return self.tagged(self.key);
            }
            "same" => return self.tagged(self.key),
            "value" => return self.value(),
            "@value" | "@digest" | "@manifest" => return [token.as_bytes(), b":", &self.tagged(self.key)].concat(),
            "@dump" | "@stored_dump" => return [token.as_bytes(), b":", &self.any_key()].concat(),
            "small" => self.rng.range(0..1000) as i64,
            "offset" => self.length() as i64,
            "index" => self.length() as i64 * self.rng.pick(&[1, 1, -1]),
            "bit" => (8 * self.length()).saturating_sub(self.rng.range(0..64)) as i64,
            "secs" => self.ttl(),
            "millis" => 1000 * self.ttl(),
            "at" => YEAR_2096 + self.ttl(),
            "millis_at" => 1000 * (YEAR_2096 + self.ttl()),
            _ => {
                assert!(!token.starts_with(char::is_lowercase), "unknown placeholder {token}");
                return token.trim_start_matches('\\').into();
            }
        };
        number.to_string().into_bytes()
    }

    fn tagged(&self, key: &[u8]) -> Vec<u8> {
        [self.generator.tag.as_deref().unwrap_or_default().as_bytes(), key].concat()
    }

    fn any_key(&mut self) -> Vec<u8> {
        let key = self.rng.pick(KEYS);
        self.tagged(key)
    }

    /// No two in a program are within minutes of each other, so that GT and LT never hang on the clock.
    fn ttl(&mut self) -> i64 {
        self.ttls += 1;
        (self.ttls * 7919 % 10_007 * 1000) as i64
    }

    /// Mostly within a byte of a chunk's end. A chunk may be stored 16 bytes short, to suit the allocator.
    fn length(&mut self) -> usize {
        let chunk = self.rng.pick(&self.generator.chunk_sizes) - self.rng.pick(&[0, 16]);
        match self.rng.range(0..20) {
            0..2 => self.rng.range(0..4),
            2 => MANIFEST_LEN,
            3..7 => self.rng.range(0..4 * chunk),
            7 => self.rng.range(4 * chunk..20 * chunk),
            _ => chunk * self.rng.range(1..4) + self.rng.range(0..3) - 1,
        }
    }

    fn value(&mut self) -> Vec<u8> {
        let len = self.length();
        match self.rng.range(0..24) {
            0..2 => [&b"@manifest:"[..], &self.any_key()].concat(),
            2 => [&b"@value:"[..], &self.any_key()].concat(),
            3..5 => self.argument("small"),
            // A long number, for INCRBYFLOAT and SORT BY.
            5..7 => format!("{}.5{}", self.rng.range(0..100), "0".repeat(len)).into_bytes(),
            // A run of equal bits, which BITPOS has to follow across chunks.
            7..10 => [vec![self.rng.pick(&[0, 0xff]); len], payload(self.rng.word(), self.rng.range(0..2))].concat(),
            10 => b"\r\n$3\r\n*1\r\n".iter().copied().cycle().take(len).collect(),
            11..15 => json(self.rng.word(), len),
            _ => payload(self.rng.word(), len),
        }
    }
}
