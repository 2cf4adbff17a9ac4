//! No flag is needed for a process on this host. The mocks hold a socket and map a library.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use jitstat_core::observation::Level;
use jitstat_core::snapshot::{ClientProcess, Snapshot};
use jitstat_core::wire::{ByteOrder, Frame, Version};

use super::*;
use crate::capture::network::{Namespace, pass};
use crate::support::{Daemon, Process, eventually, jitstatd};

const QUERY_ID: u16 = 128;

/// 0.56 with `name` inserted as [`QUERY_ID`].
fn patched(name: &str) -> Jdk {
    let mut names = swapped(names_of("0.56", 8));
    names.insert(QUERY_ID.into(), name.to_owned());
    Jdk::of(&names)
}

fn catalogs_name() -> String {
    names_of("0.56", 8).remove(QUERY_ID.into())
}

/// `script` runs in the library's folder, and ends by running the mock.
fn mock_in(mut shell: Command, script: &str, jdk: &Jdk, socket: impl Into<OwnedFd>) -> Process {
    let mock = "LD_PRELOAD=./libj9jit29.so exec sh -c 'echo mapped >&2; exec sleep 600'";
    shell.args(["-ec", &format!("{script}\n{mock}")]).current_dir(jdk.library.parent().unwrap());
    let process = Process::spawn(shell.stdin(socket.into()).stderr(Stdio::piped()));
    process.logged("mapped");
    let name = format!("/proc/{}/comm", process.child.id());
    let maps = name.replace("comm", "maps");
    eventually("the mock", || {
        let has = |file, words| fs::read_to_string(file).unwrap().contains(words);
        (has(&name, "sleep") && has(&maps, "libj9jit29")).then_some(())
    });
    process
}

fn mock(jdk: &Jdk, socket: impl Into<OwnedFd>) -> Process {
    mock_in(Command::new("sh"), "", jdk, socket)
}

/// A JITServer of this build.
fn serve(namespace: &Namespace, port: u16, jdk: &Jdk) -> (TcpListener, Process) {
    let listener = namespace.listen(port);
    let process = namespace.within(|| mock(jdk, listener.try_clone().unwrap()));
    (listener, process)
}

fn connect(from: &Namespace, address: &str, server: &TcpListener) -> [TcpStream; 2] {
    [from.within(|| TcpStream::connect(address).unwrap()), server.accept().unwrap().0]
}

fn ask(ends: &mut [TcpStream; 2]) {
    let query = Frame::plain(QUERY_ID, 32).encode(ByteOrder::Little);
    pass(ends, 1, &query);
    pass(ends, 0, &query);
}

fn compile(ends: &mut [TcpStream; 2], uid: u64) {
    let version = Version { protocol: "1.89".parse().unwrap(), java: 8 };
    let request = Frame::request(8, 400, uid, Level::Warm).stating(version);
    pass(ends, 0, &request.encode(ByteOrder::Little));
    ask(ends);
    pass(ends, 1, &Frame::plain(0, 64).encode(ByteOrder::Little));
}

/// The name of each client's query.
fn queries(snapshot: &Snapshot) -> Vec<String> {
    let tables = snapshot.clients.iter().map(|client| client.tally.from_client.as_ref().unwrap());
    let names = tables.flat_map(|table| table.types.keys().map(ToString::to_string));
    names.filter(|name| name != "compilationRequest").collect()
}

fn watch(namespace: &Namespace, variables: &[(&str, &str)]) -> Daemon {
    let mut command = jitstatd();
    command.args(["--interface", "any", "--listen", "0"]).envs(variables.iter().copied());
    namespace.within(|| Daemon::spawn(&mut command))
}

fn seen(namespace: &Namespace, daemon: &Daemon) -> Vec<String> {
    queries(&namespace.within(|| daemon.snapshot()))
}

#[test]
fn a_relay_takes_its_names_from_the_server_or_else_the_jvm_unless_types_are_given() {
    let [server_jdk, client_jdk, given] = ["VM_server", "VM_client", "VM_given"].map(patched);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let upstream = listener.local_addr().unwrap().to_string();
    let relay = |flags: &[&str]| {
        Daemon::start(&[&["--relay", "127.0.0.1:0", "--upstream", &upstream], flags].concat())
    };
    // The relay looks as soon as it is connected, so the JVM has its socket before that.
    let compile_through = |daemon: &Daemon, uid, jdk: Option<&Jdk>| {
        let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None);
        let (socket, relay): (_, SocketAddr) = (socket.unwrap(), daemon.address("relay"));
        let _jvm = jdk.map(|jdk| mock(jdk, socket.try_clone().unwrap()));
        socket.connect(&relay.into()).unwrap();
        compile(&mut [socket.into(), listener.accept().unwrap().0], uid);
        daemon.snapshot_when(|snapshot| snapshot.total.messages() == 4 * uid)
    };
    let daemon = relay(&[]);
    compile_through(&daemon, 1, Some(&client_jdk));
    let _server = mock(&server_jdk, listener.try_clone().unwrap());
    let snapshot = compile_through(&daemon, 2, Some(&client_jdk));
    assert_eq!(queries(&snapshot), ["VM_client", "VM_server"]);
    let told = relay(&["--types", given.path()]);
    assert_eq!(queries(&compile_through(&told, 1, None)), ["VM_given"]);
}

#[test]
#[ignore = "needs root and iproute2"]
fn each_server_has_its_own_names_side_by_side_and_after_a_restart() {
    let (host, [one, two, three]) =
        (Namespace::new(), ["VM_one", "VM_two", "VM_three"].map(patched));
    let first = serve(&host, 38400, &one);
    let daemon = watch(&host, &[]);
    let second = serve(&host, 39000, &two);
    // A rebuild replaces the file of a server that still runs.
    fs::remove_file(&two.library).unwrap();
    fs::copy(&three.library, &two.library).unwrap();
    compile(&mut connect(&host, "127.0.0.1:38400", &first.0), 1);
    compile(&mut connect(&host, "127.0.0.1:39000", &second.0), 2);
    assert_eq!(seen(&host, &daemon), ["VM_one", "VM_two"]);

    drop(first);
    let rebuilt = serve(&host, 38400, &three);
    compile(&mut connect(&host, "127.0.0.1:38400", &rebuilt.0), 3);
    assert_eq!(seen(&host, &daemon)[2], "VM_three");
    drop(rebuilt);
    compile(&mut connect(&host, "127.0.0.1:38400", &host.listen(38400)), 4);
    assert_eq!(seen(&host, &daemon)[3], catalogs_name());

    let finished = daemon.stop().exited(0);
    let library = one.library.display();
    assert!(finished.stderr.contains(&format!("names from {library}, of process")));
    assert!(finished.stdout.contains("Type names from /"), "{}", finished.stdout);
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_server_in_a_container_is_found_behind_its_published_port() {
    let ([outside, host, container], jdk) = ([(); 3].map(|()| Namespace::new()), patched("VM_new"));
    host.link(&outside, "outer", "198.18.1");
    host.link(&container, "inner", "198.18.2");
    container.run("ip route add default via 198.18.2.1");
    host.run(
        "echo 1 >/proc/sys/net/ipv4/ip_forward
        nft 'table ip nat { chain nat { type nat hook prerouting priority 0; dnat to 198.18.2.2; }; }'",
    );
    let (listener, mut shell) = (container.listen(38400), Command::new("unshare"));
    shell.args(["--mount", "sh"]);
    let hide = "mkdir own; mount -t tmpfs own own; mv libj9jit29.so own; cd own";
    let _server = container.within(|| mock_in(shell, hide, &jdk, listener.try_clone().unwrap()));
    let daemon = watch(&host, &[]);
    compile(&mut connect(&outside, "198.18.1.1:38400", &listener), 1);
    // The container's loopback is not the host's.
    compile(&mut connect(&host, "127.0.0.1:38400", &host.listen(38400)), 2);
    assert_eq!(seen(&host, &daemon), ["VM_new".to_owned(), catalogs_name()]);
}

#[test]
#[ignore = "needs root and iproute2"]
fn under_sudo_it_knows_the_processes_that_ran_before_and_a_late_attach_has_its_names() {
    let (host, [old, new, jvms]) = (Namespace::new(), ["VM_old", "VM_new", "VM_jvm"].map(patched));
    let (server, elsewhere) = (serve(&host, 38400, &old), host.listen(39000));
    let mut early = connect(&host, "127.0.0.1:38400", &server.0);
    compile(&mut early, 1);
    let mut of_jvm = connect(&host, "127.0.0.1:39000", &elsewhere);
    let _jvm = host.within(|| mock(&jvms, of_jvm[0].try_clone().unwrap()));
    let daemon = watch(&host, &[("SUDO_UID", "65534"), ("SUDO_GID", "65534")]);
    ask(&mut early);
    let table = host.within(|| daemon.snapshot()).total.from_server.unwrap();
    assert_eq!(table.count_of("VM_old"), 1, "{table:?}");

    compile(&mut connect(&host, "127.0.0.1:38400", &server.0), 1);
    compile(&mut of_jvm, 2);
    // Its later connections cannot be seen to be its own, but they have its UID.
    compile(&mut connect(&host, "127.0.0.1:39000", &elsewhere), 2);
    assert_eq!(seen(&host, &daemon), ["VM_old", "VM_jvm"]);
    drop((server, early));
    let unreadable = serve(&host, 38400, &new);
    compile(&mut connect(&host, "127.0.0.1:38400", &unreadable.0), 3);
    assert_eq!(seen(&host, &daemon)[2], catalogs_name());

    // It can still read those of the user who ran sudo.
    fs::set_permissions(new.path(), fs::Permissions::from_mode(0o755)).unwrap();
    let (listener, mut shell) = (host.listen(39001), Command::new("sh"));
    shell.uid(65534).gid(65534);
    let _callers = host.within(|| mock_in(shell, "", &new, listener.try_clone().unwrap()));
    compile(&mut connect(&host, "127.0.0.1:39001", &listener), 4);
    assert_eq!(seen(&host, &daemon)[3], "VM_new");
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_library_without_names_leaves_them_to_the_catalog() {
    let (host, jdk) = (Namespace::new(), Jdk::of(&["other".to_owned()]));
    let (server, daemon) = (serve(&host, 38400, &jdk), watch(&host, &[]));
    compile(&mut connect(&host, "127.0.0.1:38400", &server.0), 1);
    assert_eq!(seen(&host, &daemon), [catalogs_name()]);
    let finished = daemon.stop().exited(0);
    assert!(finished.stderr.contains("holds no array of message names"), "{}", finished.stderr);
    assert!(finished.stdout.contains("Type names from the built-in catalog"));
}

/// A `java` that holds the socket as its stdin, and has a secret among its arguments.
fn java(socket: &TcpStream, jar: &str) -> Process {
    let mut shell = Command::new("sh");
    // The shell takes `-c` for a script that never ends, and jitstat for one more option.
    shell.arg0("/opt/jdk/bin/java").args(["-c", "-p", "kill -STOP $$", "-Dkey=secret", "-jar"]);
    Process::spawn(shell.args([jar, "secret"]).stdin(OwnedFd::from(socket.try_clone().unwrap())))
}

#[test]
fn a_jvm_on_this_host_has_its_pid_and_jar_and_a_trace_only_its_uid() {
    let (folder, listener) = (TempDir::new().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let trace = folder.path().join("trace").display().to_string();
    let upstream = listener.local_addr().unwrap().to_string();
    let flags = ["--relay", "127.0.0.1:0", "--upstream", &upstream, "--record", &trace];
    let daemon = Daemon::start(&flags);
    let mut ends =
        [TcpStream::connect(daemon.address("relay")).unwrap(), listener.accept().unwrap().0];
    let jvm = java(&ends[0], "/home/secret/shop.jar");
    let pid = jvm.child.id();
    eventually("the JVM", || {
        fs::read(format!("/proc/{pid}/cmdline")).ok().filter(|it| !it.is_empty())
    });
    compile(&mut ends, 987_654_321);

    let snapshot = daemon.snapshot_when(|it| it.clients.iter().any(|it| it.process.is_some()));
    assert_eq!(snapshot.clients[0].process, Some(ClientProcess::new(pid, "shop.jar")));
    drop((jvm, ends));
    let finished = daemon.stop().exited(0);
    assert!(
        words(&finished.stdout).contains(&format!("Client 1 is pid {pid}, shop.jar")),
        "{}",
        finished.stdout
    );
    assert!(finished.stderr.contains("client 1 is at 127.0.0.1, with UID 987654321"));
    assert!(!(finished.stdout + &finished.stderr).contains("secret"));

    let text = fs::read_to_string(&trace).unwrap();
    assert!(!text.contains("127.0.0.1") && !text.contains("shop"), "{text}");
    let clients = run(jitstat().args(["report", "--format", "csv", "--by", "client", &trace]));
    assert!(clients.success().contains("\n1,987654321,,1,"));
}
