//! containerd with images that are built here and a pod network, in namespaces that end with the test.

use std::{
    fs,
    os::unix::fs::{MetadataExt, symlink},
    path::{Path, PathBuf},
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::Value;
use tempfile::TempDir;

use crate::{harness::*, install::render::output};

/// It is also the sandbox's image.
const IMAGE: &str = "busybox:1";
const PLUGINS: &str = "/usr/lib/cni";
const PROGRAMS: [&str; 10] =
    ["containerd", "ctr", "runc", "busybox", "unshare", "nsenter", "mount", "ip", "tar", "sha256sum"];

pub struct Runtime {
    namespaces: Process,
    subnet: Subnet,
    dir: TempDir,
}

impl Runtime {
    /// An error says why this machine cannot run a container.
    pub fn start() -> Result<Self, String> {
        if !fs::metadata("/proc/self").is_ok_and(|me| me.uid() == 0) {
            return Err("it takes root on Linux".into());
        }
        for name in PROGRAMS.into_iter().chain([&*format!("{PLUGINS}/ptp")]) {
            find(name)?;
        }
        let (dir, subnet) = (TempDir::with_prefix("berth-node-").unwrap(), Subnet::reserve()?);
        configure(dir.path(), &subnet);

        let mut unshare = Command::new(find("unshare")?);
        unshare.args(["--mount", "--pid", "--mount-proc", "--kill-child", "env", &search_path()]);
        unshare.args(["sh", "-c", include_str!("runtime.sh")]).current_dir(&dir);
        let mut this = Self { namespaces: Process::start(&mut unshare), subnet, dir };

        if !patiently(|| !this.namespaces.is_running() || this.socket().exists()) || !this.socket().exists() {
            let log = this.namespaces.log();
            return Err(format!("containerd does not start: {}", log.lines().last().unwrap_or_default()));
        }
        this.add_image(IMAGE, json!({"Cmd": ["sleep", "1000000"]}), add_busybox)?;
        let image = this.ctr(&["images", "list", "--quiet", "name~=busybox"])?;
        let trial = format!("trial-{}", std::process::id());
        this.ctr(&["run", "--rm", "--snapshotter=native", image.trim(), &trial, "true"])?;
        Ok(this)
    }

    /// Builds an image from the files that `fill` puts in a folder, so that nothing is ever pulled.
    pub fn add_image(&self, name: &str, config: Value, fill: fn(&Path)) -> Result<(), String> {
        let dir = TempDir::new_in(self.path()).unwrap();
        fs::create_dir_all(dir.path().join("root/bin")).unwrap();
        fill(&dir.path().join("root"));
        save_image(dir.path(), name, config);
        let archive = dir.path().join("image.tar").display().to_string();
        self.ctr(&["images", "import", "--snapshotter=native", &archive]).map(drop)
    }

    /// The folder that has a file for each pod's network namespace.
    pub fn pod_networks(&self) -> PathBuf {
        format!("/proc/{}/root/run/netns", self.namespaces.id()).into()
    }

    /// Lets the present pods reach each other. Only their own devices forward, and the machine's do not.
    pub fn connect_pods(&self) {
        let routes =
            output(Command::new(find("ip").unwrap()).args(["route", "show", "root", &self.subnet.0]))
                .unwrap();
        for device in routes.lines().filter_map(|route| route.split_once(" dev ")?.1.split(' ').next()) {
            // A pod may have gone meanwhile, with its device.
            _ = fs::write(format!("/proc/sys/net/ipv4/conf/{device}/forwarding"), "1");
        }
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    pub fn socket(&self) -> PathBuf {
        self.path().join("containerd.sock")
    }

    /// A command that runs the program among the runtime's processes and mounts.
    pub fn enter(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let namespaces = format!("/proc/{}/ns", self.namespaces.id());
        let mut command = Command::new(find("nsenter").unwrap());
        command.args([format!("--mount={namespaces}/mnt"), format!("--pid={namespaces}/pid_for_children")]);
        command.args(["env", &search_path()]).arg(program);
        command
    }

    /// Ends every process in the namespaces.
    pub fn stop(&mut self) {
        self.namespaces.kill();
    }

    fn ctr(&self, arguments: &[&str]) -> Result<String, String> {
        let mut ctr = self.enter("timeout");
        ctr.args(["60", "ctr", "--namespace=k8s.io", "--address"]).arg(self.socket()).args(arguments);
        output(&mut ctr).map_err(|error| format!("ctr {} fails: {}", arguments[0], error.trim()))
    }

    /// Where the containers' control groups may be, under version 1 or 2. No namespace takes them along.
    fn control_groups(&self) -> Vec<PathBuf> {
        let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
        let tasks = self.path().join("state/io.containerd.runtime.v2.task/k8s.io");
        let root = Path::new("/sys/fs/cgroup");
        let hierarchies: Vec<_> = entries(root).map(|entry| entry.path()).chain([root.into()]).collect();
        entries(&tasks)
            .flat_map(|task| hierarchies.iter().map(move |path| path.join("k8s.io").join(task.file_name())))
            .collect()
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.namespaces.report_log();
        self.stop();
        // A group can be removed once its last process has gone.
        let groups = self.control_groups();
        if !patiently(|| groups.iter().all(|group| !group.exists() || fs::remove_dir(group).is_ok())) {
            eprintln!("some of these control groups are left: {groups:?}");
        }
    }
}

/// The pods' addresses. A route to nowhere reserves them, and keeps on this machine what is sent to a pod
/// that has gone. Each pod has a narrower route while it lives.
struct Subnet(String);

impl Subnet {
    fn reserve() -> Result<Self, String> {
        let mut refusal = String::new();
        for third in 0..=255 {
            let range = format!("10.213.{third}.0/24");
            match route("add", &range) {
                Ok(_) => return Ok(Self(range)),
                Err(error) => refusal = error,
            }
        }
        Err(format!("no route can be added: {}", refusal.trim()))
    }
}

impl Drop for Subnet {
    fn drop(&mut self) {
        let _ = route("delete", &self.0);
    }
}

fn route(verb: &str, range: &str) -> Result<String, String> {
    output(Command::new(find("ip")?).args(["route", verb, "unreachable", range]))
}

fn configure(dir: &Path, subnet: &Subnet) {
    let path = dir.display();
    // The native snapshotter works on any file system. Nested in a container, the OOM score cannot be lowered.
    let containerd = format!(
        r#"
        version = 2
        root = "{path}/root"
        state = "{path}/state"
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        grpc = {{ address = "{path}/containerd.sock" }}

        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{IMAGE}"
        stream_server_address = "127.0.0.1"
        disable_apparmor = true
        restrict_oom_score_adj = true
        containerd = {{ snapshotter = "native" }}
        cni = {{ bin_dir = "{PLUGINS}", conf_dir = "{path}/network" }}
        "#
    );
    fs::write(dir.join("containerd.toml"), containerd).unwrap();

    let link = json!({"type": "ptp", "ipam": {"type": "host-local", "subnet": subnet.0}});
    let network = json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [link]});
    fs::create_dir(dir.join("network")).unwrap();
    fs::write(dir.join("network/pods.conflist"), network.to_string()).unwrap();
}

fn add_busybox(root: &Path) {
    let busybox = find("busybox").unwrap();
    fs::copy(&busybox, root.join("bin/busybox")).unwrap();
    for applet in output(Command::new(busybox).arg("--list")).unwrap().lines().filter(|&it| it != "busybox") {
        symlink("busybox", root.join("bin").join(applet)).unwrap();
    }
}

/// Writes `image.tar` from the folder `root`, as `docker save` would.
fn save_image(dir: &Path, name: &str, mut config: Value) {
    let run = |name, arguments: &[&str]| {
        output(Command::new(find(name).unwrap()).args(arguments).current_dir(dir)).unwrap()
    };
    run("tar", &["-cf", "layer.tar", "-C", "root", "."]);
    config["Env"] = json!(["PATH=/bin"]);

    let digest = format!("sha256:{}", &run("sha256sum", &["layer.tar"])[..64]);
    let configuration = json!({
        "os": "linux",
        "architecture": std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64"),
        "rootfs": {"type": "layers", "diff_ids": [digest]},
        "config": config,
    });
    let manifest = json!([{"RepoTags": [name], "Config": "config.json", "Layers": ["layer.tar"]}]);
    fs::write(dir.join("config.json"), configuration.to_string()).unwrap();
    fs::write(dir.join("manifest.json"), manifest.to_string()).unwrap();
    run("tar", &["-cf", "image.tar", "manifest.json", "config.json", "layer.tar"]);
}

const FOLDERS: [&str; 6] = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

fn search_path() -> String {
    format!("PATH={}", FOLDERS.join(":"))
}

fn find(name: &str) -> Result<PathBuf, String> {
    let found = FOLDERS.iter().map(|folder| Path::new(folder).join(name)).find(|path| path.is_file());
    found.ok_or_else(|| format!("{name} is not installed"))
}

/// As `eventually`, where running out of patience is no failure.
pub fn patiently(mut holds: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        if Instant::now() > deadline {
            return false;
        }
        sleep(Duration::from_millis(50));
    }
    true
}
