import io
import os
import tarfile

from sandq._archive import unpack


def test_a_hostile_archive_reaches_nothing_outside_its_folder(tmp_path):
    outside, folder, source = tmp_path / "outside", tmp_path / "folder", io.BytesIO()
    outside.mkdir()
    (outside / "kept").write_text("kept")
    file, link = tarfile.REGTYPE, tarfile.SYMTYPE
    members = [
        ("a/plain", file, ""), ("good", link, "a/plain"), ("../outside/dots", file, ""),
        (f"{outside}/absolute", file, ""),
        ("out", link, "../outside"), ("out/through", file, ""), ("swap", link, "../outside/kept"), ("swap", file, ""),
        ("late", link, "self/../outside"), ("self", link, "."), ("hard", tarfile.LNKTYPE, f"{outside}/kept"),
        ("pipe", tarfile.FIFOTYPE, ""), ("loop", link, "loop"), ("loop/../out/looped", file, ""),
    ]
    with tarfile.open(fileobj=source, mode="w") as archive:
        for name, kind, target in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.mode = kind, target, 0o4777
            archive.addfile(member)

    left_out = unpack(source, folder)

    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("kept", "kept")]
    assert sorted(os.listdir(folder)) == ["a", "good", "self", "swap"]
    assert (folder / "good").stat().st_mode & 0o7777 == 0o755
    assert len(left_out) == 9
