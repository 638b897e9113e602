//! What agents do in a sandbox.

use super::*;

pub(super) fn pip_compiles_a_native_package(runtime: Runtime) {
    let ca = Ca::new();
    let index = FileOrigin::start(HOST, Some(&ca));
    let config = format!("proxy.upstream_ca = {:?}", ca.file());
    let gate = Setup::new().config(&config).policy(&(index.rule() + "methods = ['GET']")).serve();
    fs::create_dir(gate.path("native-1.0")).unwrap();
    fs::copy(script("backend.py"), gate.path("native-1.0/backend.py")).unwrap();
    let project =
        "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n";
    gate.write("native-1.0/pyproject.toml", project);
    command("tar").current_dir(gate.path("")).args(["-czf", "sdist", "native-1.0"]).run().exits(0);
    index.put("/native-1.0.tar.gz", fs::read(gate.path("sdist")).unwrap());
    index.put(
        "/simple/native/",
        "<!DOCTYPE html><a href='/native-1.0.tar.gz'>native-1.0.tar.gz</a>",
    );

    let install = format!(
        "/usr/bin/python3 -m pip install --no-build-isolation --target . --index-url {} native",
        index.url("/simple/")
    );
    let script = format!("{install} && /usr/bin/python3 -c 'import native; print(native.__doc__)'");
    let said = runtime.run(&gate).arg("--profile=build").shell(&script).run().exits(0);
    assert_contains(&said, &["compiled inside\n"]);
}

pub(super) fn an_mcp_client_talks_to_a_server_inside(runtime: Runtime) {
    let setup = Setup::new();
    let said = driven_by("mcp_client.py", &runtime.run(&setup)).run().exits(0);
    assert_contains(&said, &["hello from uid 1001"]);
}
