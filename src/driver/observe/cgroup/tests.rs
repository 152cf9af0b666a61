use super::*;

#[test]
fn limits_on_device_memory_are_read_from_the_group_and_its_parents() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("job/step");
    fs::create_dir_all(&folder).unwrap();
    for (path, text) in [
        ("job/dmem.max", "nvidia/00000000:17:00.0/vidmem 900\namdgpu/0000:03:00.0/vram 5\n"),
        ("job/dmem.current", "nvidia/00000000:17:00.0/vidmem 400\n"),
        ("job/step/dmem.max", "nvidia/00000000:17:00.0/vidmem max\nnvidia/x/vidmem 1\n"),
    ] {
        fs::write(root.path().join(path), text).unwrap();
    }
    let cgroup = Cgroup { files: &VERSION_2, root: root.path().into(), folder };
    let gpu = "0000:17:00.0".parse().unwrap();
    assert_eq!(cgroup.device_limits(), [DmemLimit { gpu, size: Bytes(900), used: Bytes(400) }]);
}

#[test]
fn a_parents_limit_is_held_against_the_parents_use() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("job/step");
    fs::create_dir_all(&folder).unwrap();
    for (path, text) in [
        ("job/memory.max", "1000\n"),
        ("job/memory.stat", "anon 700\nfile 250\nshmem 50\n"),
        ("job/step/memory.max", "max\n"),
        ("job/step/memory.stat", "anon 100\nshmem 0\n"),
    ] {
        fs::write(root.path().join(path), text).unwrap();
    }
    let cgroup = Cgroup { files: &VERSION_2, root: root.path().into(), folder };
    assert_eq!(cgroup.room(), Some(Bytes(250)));
    fs::write(cgroup.folder.join("memory.max"), "300\n").unwrap();
    assert_eq!(cgroup.room(), Some(Bytes(200)));
}

#[test]
fn the_group_is_taken_from_the_hierarchy_that_has_the_memory_controller() {
    let mount = tempfile::tempdir().unwrap();
    let mount = mount.path();
    for folder in ["job", "other"] {
        fs::create_dir(mount.join(folder)).unwrap();
    }
    let folder = |listing| Cgroup::from_listing(listing, mount).map(|cgroup| cgroup.folder);
    let hybrid = "2:cpu,cpuacct:/other\n1:name=systemd:/other\n0::/job\n";
    assert_eq!(folder("0::/job\n"), Some(mount.join("job")));
    assert_eq!(folder(hybrid), Some(mount.join("job")));
    assert_eq!(folder("2:cpu,cpuacct:/other\n"), None);

    for folder in ["unified/job", "memory/old"] {
        fs::create_dir_all(mount.join(folder)).unwrap();
    }
    assert_eq!(folder(hybrid), Some(mount.join("unified/job")));
    assert_eq!(folder("3:cpu:/other\n2:memory:/old\n0::/job\n"), Some(mount.join("memory/old")));

    // Where version 2 has the whole mount, `unified` is only a group's name.
    fs::write(mount.join("cgroup.controllers"), "memory\n").unwrap();
    assert_eq!(folder("0::/job\n"), Some(mount.join("job")));
}
