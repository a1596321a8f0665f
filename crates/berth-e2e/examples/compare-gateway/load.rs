//! One measurement, with wrk.

use serde::Serialize;

use crate::{
    harness::{program, save},
    servers::{HOST, Server},
};

/// wrk's script. It has no hook for each request, which would slow wrk down. Times are in microseconds.
const SCRIPT: &str = r#"
function done(summary, latency)
  local e = summary.errors
  print(string.format("[%d, %d, %d, %d, %d]", summary.requests, summary.duration,
    latency:percentile(50), latency:percentile(99), e.connect + e.read + e.write + e.status + e.timeout))
end
"#;

#[derive(Clone, Copy, Serialize)]
pub struct Load {
    pub threads: u32,
    pub connections: u32,
    pub seconds: u32,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Sample {
    pub requests_per_second: f64,
    pub p50_milliseconds: f64,
    pub p99_milliseconds: f64,
    pub cpu_seconds: f64,
    pub cpu_microseconds_per_request: f64,
    /// Socket errors, timeouts, and statuses of 400 and above.
    pub errors: u64,
}

impl Load {
    pub fn measure(self, server: &Server) -> Sample {
        let script = save(SCRIPT);
        let mut wrk = program("wrk");
        wrk.args([format!("-t{}", self.threads), format!("-c{}", self.connections)])
            .args([format!("-d{}s", self.seconds), format!("-HHost: {HOST}")])
            .arg("--script")
            .arg(script.path())
            .arg(format!("http://127.0.0.1:{}/", server.port));

        let before = server.cpu_seconds();
        let output = wrk.output().unwrap();
        let cpu_seconds = server.cpu_seconds() - before;

        let stdout = String::from_utf8_lossy(&output.stdout);
        let [requests, duration, p50, p99, errors]: [f64; 5] =
            serde_json::from_str(stdout.lines().last().unwrap_or_default()).unwrap_or_else(|_| {
                panic!("wrk failed: {stdout}{}", String::from_utf8_lossy(&output.stderr))
            });
        assert!(requests > 0.0, "{} answered no request", server.name);
        Sample {
            requests_per_second: requests / duration * 1e6,
            p50_milliseconds: p50 / 1e3,
            p99_milliseconds: p99 / 1e3,
            cpu_seconds,
            cpu_microseconds_per_request: cpu_seconds / requests * 1e6,
            errors: errors as u64,
        }
    }
}
