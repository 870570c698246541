//! Starts `wadi dev` or `wadi serve` on a free port, and runs commands against it.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

pub const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/flights.ndjson.gz");

pub fn sample_lines() -> Vec<String> {
    let text = BufReader::new(flate2::read::GzDecoder::new(std::fs::File::open(SAMPLE).unwrap()));
    text.lines().map(Result::unwrap).collect()
}

/// `wadi`, with none of the caller's settings.
pub fn wadi(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_wadi"));
    command.args(args).env_remove("WADI_URL").env_remove("WADI_KEY").env_remove("WADI_ADMIN_KEY");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Killed when dropped, so that a failed test leaves nothing running.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    pub fn type_in(&mut self, input: impl AsRef<[u8]>) {
        self.0.stdin.as_mut().unwrap().write_all(input.as_ref()).unwrap();
    }

    pub fn signal(&self, name: &str) {
        assert!(Command::new("kill").args(["-s", name, &self.0.id().to_string()]).status().unwrap().success());
    }

    /// Waits for the end, with stdin as it is.
    pub fn wait(mut self) -> Ran {
        fn drain(pipe: Option<impl Read>) -> String {
            let mut bytes = Vec::new();
            pipe.map(|mut pipe| pipe.read_to_end(&mut bytes).unwrap());
            String::from_utf8_lossy(&bytes).into()
        }
        let stderr = self.0.stderr.take();
        let err = std::thread::spawn(|| drain(stderr));
        let (out, err) = (drain(self.0.stdout.take()), err.join().unwrap());
        Ran { code: self.0.wait().unwrap().code(), out, err }
    }

    pub fn finish(mut self) -> Ran {
        self.0.stdin.take();
        self.wait()
    }
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.err);
        self.out
    }

    #[track_caller]
    pub fn fails(self, code: i32, saying: &[&str]) {
        assert_eq!(self.code, Some(code), "{self:?}");
        saying.iter().for_each(|words| assert!(self.err.contains(words), "no {words:?} in {self:?}"));
    }
}

pub struct Dev {
    pub url: String,
    /// The first line that the server printed.
    pub banner: String,
    pub server: Option<Running>,
    subcommand: &'static str,
    flags: Vec<String>,
    pub data: TempDir,
}

impl Dev {
    pub fn start() -> Self {
        Self::with(&[])
    }

    pub fn with(flags: &[&str]) -> Self {
        Self::on(TempDir::new().unwrap(), flags)
    }

    pub fn on(data: TempDir, flags: &[&str]) -> Self {
        Self::launch("dev", data, flags)
    }

    pub fn launch(subcommand: &'static str, data: TempDir, flags: &[&str]) -> Self {
        let flags = flags.iter().map(|&flag| flag.into()).collect();
        let url = "http://127.0.0.1:0".into();
        let mut dev = Self { url, banner: String::new(), server: None, subcommand, flags, data };
        dev.restart();
        dev
    }

    pub fn address(&self) -> &str {
        self.url.split_once("://").unwrap().1
    }

    /// With SIGKILL.
    pub fn kill(&mut self) {
        self.server = None;
    }

    /// Kills the server, and starts another on the same address and data.
    pub fn restart(&mut self) {
        self.kill();
        let mut command = wadi(&[self.subcommand, "--listen", self.address(), "--data"]);
        let mut server = Running::start(command.arg(self.data.path()).args(&self.flags));
        let mut lines = BufReader::new(server.0.stderr.take().unwrap()).lines().map_while(Result::ok);
        let banner = lines.next().unwrap();
        self.url = banner.split(' ').find(|word| word.contains("://")).expect(&banner).into();
        self.banner = banner;
        std::thread::spawn(move || lines.for_each(|line| eprintln!("dev: {line}")));
        self.server = Some(server);
    }

    /// `line` is split at spaces, and `SAMPLE` in it stands for the sample's path.
    pub fn command(&self, line: &str) -> Command {
        let mut command =
            wadi(&line.split(' ').map(|word| if word == "SAMPLE" { SAMPLE } else { word }).collect::<Vec<_>>());
        command.env("WADI_URL", &self.url);
        command
    }

    pub fn spawn(&self, line: &str) -> Running {
        Running::start(&mut self.command(line))
    }

    pub fn run(&self, line: &str) -> Ran {
        self.spawn(line).finish()
    }

    pub fn pipe(&self, line: &str, input: impl AsRef<[u8]>) -> Ran {
        let mut running = self.spawn(line);
        running.type_in(input);
        running.finish()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(line).ok()).unwrap()
    }

    #[track_caller]
    pub fn values(&self, topic: &str) -> Vec<String> {
        self.run(&format!("consume {topic} --until-end")).ok().lines().map(String::from).collect()
    }
}
