//! Names from a real dockerd.

use collector_tests::{
    daemon::Daemon,
    node::{Errand, IMAGES, Journal, await_info, sh},
    worker::CALLS,
};

tests! {
    a_container_gets_its_id_name_image_and_count needs Node,
}

fn a_container_gets_its_id_name_image_and_count() {
    let (_journal, errand) = (Journal, Errand::new("call 2468"));
    // Before dockerd, as at a boot.
    let daemon = Daemon::start(format!("-e {CALLS} --docker /run/docker.sock"));
    let id = sh(format!(
        "systemctl start docker
        docker load --input {IMAGES} > /dev/null
        docker run --detach --name db --network host --volume {0}:{0} localhost/workload:test '{1}'",
        errand.directory(),
        errand.line()
    ));
    errand.await_start();
    let info = await_info(daemon.address, &[("container", "db")]);
    assert_eq!(
        ["runtime", "container_id", "image"].map(|label| &info[label]),
        ["docker", &id, "localhost/workload:test"]
    );
    let before = daemon.scrape().count(&info["cgroup"], CALLS).unwrap();
    errand.run();
    assert_eq!(daemon.scrape().count(&info["cgroup"], CALLS).unwrap() - before, 2468);
}
