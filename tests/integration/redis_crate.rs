//! The `redis` crate, as an application would use it.

use redis::{AsyncTypedCommands, Connection, Script, TypedCommands};

use crate::support::{KIB, MIB, Morsel, Protocol, Redis, payload};

const CHUNK_SIZE: usize = 64 * KIB;
const HUGE: usize = 20_000_000;

/// Runs `scenario` in each protocol. It leaves its large values behind, and Redis must hold no big string.
fn through_morsel(scenario: impl Fn(redis::Client)) {
    for protocol in Protocol::BOTH {
        let redis = Redis::start();
        let morsel = Morsel::start(&redis);
        let options = if protocol == Protocol::Resp3 { "?protocol=resp3" } else { "" };
        scenario(redis::Client::open(format!("redis://127.0.0.1:{}/{options}", morsel.port())).unwrap());
        assert!(redis.longest_string() <= CHUNK_SIZE);
    }
}

fn get(connection: &mut Connection, key: &str) -> Vec<u8> {
    redis::cmd("GET").arg(key).query(connection).unwrap()
}

#[test]
fn values_of_every_size_round_trip() {
    through_morsel(|client| {
        let mut connection = client.get_connection().unwrap();
        for len in [100, CHUNK_SIZE, CHUNK_SIZE + 1, MIB, HUGE] {
            let (key, value) = (format!("key:{len}"), payload(1, len));
            connection.set_ex(&key, &value, 100).unwrap();
            assert!(get(&mut connection, &key) == value, "{key} changed");
            assert_eq!(connection.strlen(&key).unwrap(), len);
        }
        assert_eq!(connection.scan::<String>().unwrap().map(Result::unwrap).count(), 5);
    });
}

#[test]
fn a_watched_transaction_runs_again_after_another_clients_large_write() {
    through_morsel(|client| {
        let [mut connection, mut other] = [(); 2].map(|()| client.get_connection().unwrap());
        let (mut theirs, mut attempts) = (payload(1, MIB), 0);
        let (): () = redis::transaction(&mut connection, &["key"], |connection, transaction| {
            let mut value = get(connection, "key");
            attempts += 1;
            if attempts == 1 {
                other.set("key", &theirs)?;
            }
            value.reverse();
            transaction.set("key", value).ignore().query(connection)
        })
        .unwrap();
        theirs.reverse();
        assert_eq!(attempts, 2);
        assert!(get(&mut connection, "key") == theirs);
    });
}

#[test]
fn a_script_is_loaded_on_first_use_and_swaps_large_values() {
    through_morsel(|client| {
        let mut connection = client.get_connection().unwrap();
        let swap = Script::new("local old = redis.call('GET', KEYS[1]) redis.call('SET', KEYS[1], ARGV[1]) return old");
        let (first, second) = (payload(1, MIB), payload(2, MIB));
        connection.set("key", &first).unwrap();
        assert!(swap.key("key").arg(&second).invoke::<Vec<u8>>(&mut connection).unwrap() == first);
        assert!(get(&mut connection, "key") == second);
    });
}

#[test]
fn tasks_on_one_multiplexed_connection_each_get_their_own_value() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    through_morsel(|client| {
        runtime.block_on(async {
            // The default of half a second would test how busy the machine is.
            let patient = redis::AsyncConnectionConfig::new().set_response_timeout(None).set_connection_timeout(None);
            let connection = client.get_multiplexed_async_connection_with_config(&patient).await.unwrap();
            let mut tasks = tokio::task::JoinSet::new();
            for (key, len) in (0..30).zip([10, 100 * KIB, MIB].into_iter().cycle()) {
                let mut connection = connection.clone();
                tasks.spawn(async move {
                    let value = payload(key, len);
                    connection.set(key, &value).await.unwrap();
                    redis::cmd("GET").arg(key).query_async::<Vec<u8>>(&mut connection).await.unwrap() == value
                });
            }
            let whole = tokio::time::timeout(std::time::Duration::from_secs(60), tasks.join_all()).await;
            assert_eq!(whole.unwrap(), [true; 30]);
        });
    });
}
