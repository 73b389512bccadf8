//! conda's configuration files and variables.

use crate::channels::{COPY_VERSION, publish_dep};
use crate::project::Project;
use crate::server::{Fault, Server};

/// `first/` has `dep` 1, and `channel/` has `dep` 1 and 2.
fn create_project() -> Project {
    let project = Project::with_script(COPY_VERSION, "requirements: {host: [dep]}");
    publish_dep(&project, "1");
    project.run_shell("cp -r channel first").assert_success();
    publish_dep(&project, "2");
    project
}

#[track_caller]
fn assert_version(project: &Project, variables: &str, expected: &str) {
    let print_version = "unzip -p output/linux-64/*.conda 'pkg-*' | zstd -dq | tar -xO seen";
    let output = project.run_shell(&format!("{variables} diecast build -r recipe; {print_version}")).assert_success();
    assert_eq!(output.stdout.trim(), expected, "{variables}");
}

#[test]
fn every_source_is_read_in_the_order_of_conda() {
    let project = create_project()
        .with_file("environment/condarc.d/a.yml", "channels: [./channel]")
        .with_file("environment/condarc.d/b.yaml", "channels: [./first]")
        .with_file("environment/condarc.d/c.yml.bak", "channels: [./absent]")
        .with_file("root/.condarc", "channel_priority: False\noffline: true");
    for (variables, expected) in [
        ("", "2"),
        ("CONDA_CHANNELS='./first, ./channel'", "1"),
        ("CONDA_CHANNELS=defaults CONDA_DEFAULT_CHANNELS=./first", "1"),
        ("CONDA_PREFIX=environment", "1"),
        ("CONDARC=environment/condarc.d", "1"),
        ("CONDA_PREFIX=environment CONDA_CHANNELS=./channel", "2"),
        ("CONDA_CHANNELS=./first CONDA_ROOT=root", "2"),
        ("CONDA_CHANNELS=./first CONDA_EXE=root/bin/conda", "2"),
        ("CONDA_CHANNELS=./first CONDA_ROOT=root CONDA_CHANNEL_PRIORITY=true", "1"),
        ("CONDA_CHANNELS=./first CONDA_CHANNEL_PRIORITY=Disabled", "2"),
    ] {
        assert_version(&project, variables, expected);
    }
    project
        .run_shell("CONDA_CHANNEL_PRIORITY=strikt diecast build -r recipe")
        .assert_fails_with("CONDA_CHANNEL_PRIORITY");
    let remote_variables =
        format!("CONDA_ROOT=root CONDA_CHANNELS=http://{}", Server::start(project.resolve_path("first")).address);
    project.run_shell(&format!("{remote_variables} diecast build -r recipe")).assert_fails_with("is not in the cache");
    assert_version(&project, &format!("{remote_variables} CONDA_OFFLINE=0"), "2");
}

#[test]
fn custom_channels_match_whole_segments_and_denied_channels_are_refused() {
    let project = create_project();
    project.run_shell("mkdir -p site/team/label; mv first site/team/label/dev").assert_success();
    let address = Server::start(project.resolve_path("site")).address;
    let custom_channels = format!("{{team: 'http://{address}/absent', team/label: 'http://{address}'}}");
    project
        .write("home/.condarc", format!("channel_alias: http://{address}/alias\ncustom_channels: {custom_channels}"));
    assert_version(&project, "CONDA_CHANNELS=team/label/dev", "1");
    assert_version(&project, &format!("CONDA_CHANNELS=http://{address}/team/label/dev/linux-64"), "1");
    project
        .with_env("CONDA_DENYLIST_CHANNELS", "team/label/dev")
        .run(&format!("build -r recipe -c http://user:password@{address}/team/label/dev/"))
        .assert_fails_with("denylist_channels")
        .assert_output_lacks("password");
}

#[test]
fn a_directory_of_certificates_and_a_client_certificate_are_used() {
    let server = "import functools, http.server as h, ssl
server = h.HTTPServer(('127.0.0.1', 8443), functools.partial(h.SimpleHTTPRequestHandler, directory='first'))
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain('trusted/server.pem', 'key.pem')
context.load_verify_locations('client.pem')
context.verify_mode = ssl.CERT_REQUIRED
server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()";
    let project =
        create_project().with_tools().with_file("server.py", server).with_file("trusted/README", "no certificate");
    let script = r#"
        create_certificate() {
            "$TOOLS/openssl" req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout $1 -out $2 \
                -subj /CN=$1 -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE
        }
        create_certificate key.pem trusted/server.pem
        create_certificate client.key client.pem
        python3 server.py &
        retry curl -ks --cert client.pem --key client.key https://127.0.0.1:8443
        export CONDA_CHANNELS=https://127.0.0.1:8443 CONDA_REMOTE_MAX_RETRIES=0
        (! diecast build -r recipe 2>&1) | grep -i certificate
        export CONDA_SSL_VERIFY=trusted
        (! diecast build -r recipe 2>&1) | grep 'cannot download'
        export CONDA_CLIENT_SSL_CERT=client.pem
        (! diecast build -r recipe 2>&1) | grep 'private key'
        CONDA_CLIENT_SSL_CERT_KEY=client.key diecast build -r recipe
    "#;
    project.run_isolated(script).assert_success();
}

#[test]
fn markers_override_the_precedence_of_sources() {
    let project = create_project().with_env("CONDA_ROOT", "root");
    project.run_shell("cp -r first home/first").assert_success();
    for (root_condarc, expected) in [
        ("channels: [./first]", "2"),
        ("channels: [./first] #!final", "1"),
        ("channels:\n  - ~/first #!top", "1"),
        ("channels:\n  - local\n  - ./channel #!bottom\n  - ./first", "1"),
    ] {
        project.write("root/.condarc", root_condarc);
        assert_eq!(project.build_package("").read_text("seen"), expected, "{root_condarc}");
    }
}

#[test]
fn channel_restrictions_are_enforced_and_unsupported_settings_are_reported() {
    let project = create_project();
    let settings = "allowlist_channels: [./channel]\noverride_channels_enabled: false\ntrack_features: []";
    project.write("home/.condarc", format!("channels: [./channel]\npinned_packages: [dep 1]\n{settings}"));
    project
        .run("build -r recipe")
        .assert_success()
        .assert_stderr_contains(".condarc:2")
        .assert_stderr_contains("`pinned_packages` is not supported")
        .assert_output_lacks("track_features");
    project.run("build -r recipe -c ./first").assert_fails_with("not in `allowlist_channels`");
    project.run("build -r recipe --override-channels -c ./channel").assert_fails_with("override_channels_enabled");
    project.run_shell("CONDA_REMOTE_BACKOFF_FACTOR=-1 diecast build -r recipe").assert_fails_with("found `-1`");
}

#[test]
fn a_virtual_package_is_overridden_only_on_its_platform() {
    let project = Project::with_script(COPY_VERSION, "requirements: {host: [dep]}");
    publish_dep(&project, "1");
    for (version, requirement) in [("2", "__cuda >=12"), ("3", "__osx"), ("4", "__win"), ("5", "__unix >=9")] {
        let script = format!("echo {version} > $PREFIX/version");
        project.publish_dependency("dep", version, &script, &format!("requirements: {{run: ['{requirement}']}}"));
    }
    assert_version(&project, "CONDA_OVERRIDE_OSX=14 CONDA_OVERRIDE_WIN=10 CONDA_OVERRIDE_UNIX=9", "1");
    project.write("home/.condarc", "channels: [./channel]\noverride_virtual_packages: {__cuda: '12.4'}");
    assert_version(&project, "", "2");
    assert_version(&project, "CONDA_OVERRIDE_CUDA=", "1");
}

#[test]
fn the_most_specific_proxy_and_the_backoff_factor_apply() {
    let project = create_project().with_env("NO_PROXY", "").with_env("no_proxy", "");
    let [origin, general, specific] = [(); 3].map(|()| Server::start(project.resolve_path("first")));
    let proxies =
        format!("{{http: '{}', 'http://127.0.0.1': 'http://user:key@{}'}}", general.address, specific.address);
    project.write("home/.condarc", format!("proxy_servers: {proxies}\nremote_backoff_factor: 0.14"));
    specific.inject_fault("/noarch/", Fault::Status(503), 1);
    project
        .run(&format!("build -r recipe -c http://{}", origin.address))
        .assert_fails_with("is not a channel")
        .assert_stderr_contains("retrying in 0.1 s");
    assert!(origin.take_requests().is_empty() && general.take_requests().is_empty());
    assert!(specific.take_requests()[0].contains("Basic dXNlcjprZXk="));
}

#[test]
fn pip_is_not_added_to_python_if_the_setting_is_false() {
    let recipe = "package: {name: demo, version: '1'}\nbuild:\n  script: ls $PREFIX > $PREFIX/seen\nrequirements: {host: [python]}";
    let project = Project::new().with_file("recipe/meta.yaml", recipe);
    project.publish_dependency("python", "3.12", "touch $PREFIX/interpreter", "");
    project.publish_dependency("pip", "1", "touch $PREFIX/installer", "");
    assert!(project.build_package("").read_text("seen").contains("installer"));
    project.write("home/.condarc", "channels: [./channel]\nadd_pip_as_python_dependency: false");
    assert!(!project.build_package("").read_text("seen").contains("installer"));
}

#[test]
fn an_error_names_the_line_and_does_not_quote_it() {
    let project = Project::with_script("true", "");
    for (condarc, expected) in [
        ("anaconda_token: ni-hunter2\n\tchannels: [a]\n", ".condarc:"),
        ("anaconda_token:ni-hunter2\n", ".condarc:1: expected a map"),
        ("proxy_servers: user:hunter2@127.0.0.1:1\n", ".condarc:1: expected a map"),
        ("proxy_servers:\n  https: user:hunter2@127.0.0.1:1: x\n", ".condarc:2: "),
        ("channels:\n- http://127.0.0.1:1/t/hunter2/private: x\n", ".condarc:2: expected a string"),
    ] {
        project.write("home/.condarc", condarc);
        project.run("build -r recipe --offline").assert_fails_with(expected).assert_output_lacks("hunter2");
    }
}

#[test]
fn a_path_can_end_in_a_subdir_and_can_be_a_base_url() {
    let project = create_project();
    let root = project.resolve_path("first").parent().unwrap().display().to_string();
    project.run_shell("mkdir base; cp -r first base/team").assert_success();
    for condarc in [
        format!("channels: ['{root}/first/linux-64']"),
        "channels: [first/noarch/]".to_owned(),
        format!("channels: [team]\ncustom_channels: {{team: '{root}/base'}}"),
        "channels: [team]\nchannel_alias: ./base".to_owned(),
    ] {
        project.write("home/.condarc", condarc);
        assert_version(&project, "", "1");
    }
}
