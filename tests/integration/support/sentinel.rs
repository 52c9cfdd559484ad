//! A primary and its replica, watched by three Sentinels.

use std::process::Command;

use tempfile::TempDir;

use super::{Client, Port, Process, Redis, Reply, cmd, eventually};

pub struct Sentinel {
    pub process: Process,
    pub port: Port,
    password: Option<String>,
    _folder: TempDir,
}

pub struct Watched {
    pub sentinels: [Sentinel; 3],
    pub primary: Redis,
    pub replica: Redis,
}

impl Sentinel {
    pub fn with(primary: u16, password: Option<&str>, arguments: &str) -> Self {
        let (folder, port) = (TempDir::new().expect("a temporary folder"), Port::reserve());
        let mut settings = format!(
            "bind 127.0.0.1\nport {}\nsentinel monitor main 127.0.0.1 {primary} 2\n\
             sentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 5000\n",
            port.number(),
        );
        settings.extend(password.map(|password| format!("requirepass {password}\n")));
        std::fs::write(folder.path().join("sentinel.conf"), settings).expect("write the settings");
        let mut command = Command::new(std::env::var_os("REDIS_SERVER").unwrap_or("redis-server".into()));
        command.current_dir(folder.path()).args(["sentinel.conf", "--sentinel"]).args(arguments.split_whitespace());
        let mut process = Process::spawn(&mut command);
        process.wait_until_serving(port.number());
        Self { process, port, password: password.map(str::to_owned), _folder: folder }
    }

    pub fn client(&self) -> Client {
        let mut client = Client::connect(self.port.number());
        self.password.iter().for_each(|password| client.ok(cmd!("AUTH", password)));
        client
    }

    fn names(&self, redis: &Redis) -> bool {
        self.client().call("SENTINEL GET-MASTER-ADDR-BY-NAME main").texts()[1] == redis.port().to_string()
    }
}

impl Watched {
    /// `password` is the Sentinels' own.
    pub fn start(password: Option<&str>) -> Self {
        let primary = Redis::start();
        let replica = primary.replica();
        let sentinels = [(); 3].map(|()| Sentinel::with(primary.port(), password, ""));
        let is_settled = |it: &Sentinel| it.client().call("INFO sentinel").text().contains("slaves=1,sentinels=3");
        eventually("the Sentinels know each other and the replica", || sentinels.iter().all(is_settled));
        Self { sentinels, primary, replica }
    }

    pub fn url(&self) -> String {
        let hosts = self.sentinels.each_ref().map(|it| format!("127.0.0.1:{}", it.port.number()));
        format!("redis+sentinel://{}/main", hosts.join(","))
    }

    /// The old primary is not told, and takes writes for some seconds more.
    pub fn fail_over(&mut self) {
        self.begin_failover();
        self.await_failover();
    }

    pub fn begin_failover(&self) {
        let mut sentinel = self.sentinels[2].client();
        eventually("a failover begins", || sentinel.call("SENTINEL FAILOVER main") == Reply::ok());
    }

    /// Makes the former primary a replica at once, which the Sentinels would do only after ten seconds.
    pub fn settle(&self) {
        eventually("all Sentinels agree", || self.sentinels.iter().all(|it| it.names(&self.primary)));
        self.replica.client().run(&format!("REPLICAOF 127.0.0.1 {}", self.primary.port()));
        eventually("the replica is in step", || {
            self.replica.client().info("master_link_status").as_deref() == Some("up")
                && self.primary.client().info("slave0").is_some_and(|it| it.contains("online"))
        });
    }

    pub fn await_failover(&mut self) {
        eventually("the replica is promoted", || self.sentinels[2].names(&self.replica));
        std::mem::swap(&mut self.primary, &mut self.replica);
    }
}
