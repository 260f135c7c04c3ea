import codecs

import pytest

from tests.support.service import TASKS, call, outcomes, results

WESTERN = "Grüße aus Köln, São Paulo – 1,50 €\n"


@pytest.fixture
async def client(serve):
    return await serve(bundled=True)


async def read(client, content, **arguments):
    task_id = await client.create_task()
    await client.ok("POST", f"{TASKS}/{task_id}/artifacts", files={"file": ("f.txt", content)})
    return outcomes(await client.step(task_id, calls=[call("read_file", path="f.txt", **arguments)]))[0]


async def test_text_is_read_however_it_was_saved(client):
    for encoding in "utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252":
        assert await read(client, WESTERN.encode(encoding)) == WESTERN, encoding
    assert await read(client, codecs.BOM_UTF16_BE + WESTERN.encode("utf-16-be")) == WESTERN
    assert await read(client, b"a\r\nb\r\n") == "a\r\nb\r\n"
    assert await read(client, b"") == ""


async def entry_for(client, content, **arguments):
    task_id = await client.create_task()
    await client.ok("POST", f"{TASKS}/{task_id}/artifacts", files={"file": ("f.txt", content)})
    step = await client.step(task_id, calls=[call("read_file", path="f.txt", **arguments)])
    return results(step)[0], step


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("imię;miasto\nMałgorzata;Świnoujście\n", "cp1250"),
        ("Işıl Doğan, Eskişehir", "cp1254"),
        ("Привет, мир", "cp1251"),
        (WESTERN, "cp1252"),
        ("hello", "utf-16-le"),
    ],
)
async def test_a_guessed_encoding_is_named_and_a_given_one_is_not(client, text, encoding):
    guessed, _ = await entry_for(client, text.encode(encoding))
    assert guessed["result"] == text and encoding in guessed["repairs"][0]
    for content in text.encode(encoding), text.encode("utf-8-sig"):
        given, _ = await entry_for(client, content, encoding=encoding)
        assert given["result"] == text and not given.get("repairs")


@pytest.mark.parametrize(
    ("start", "kind"),
    [(b"\x89PNG\r\n\x1a\n", "png"), (b"\xff\xd8\xff\xe1", "jpeg"), (b"GIF87a\1", "gif"), (b"RIFF\n\0\0\0WEBP", "webp")],
)
async def test_a_picture_is_an_image_whatever_its_name_and_is_not_stored_again(client, start, kind):
    entry, step = await entry_for(client, start + bytes(20))
    [stored] = (await client.ok("GET", f"{TASKS}/{step['task_id']}/artifacts"))["artifacts"]
    image = {"type": "image", "artifact_id": stored["artifact_id"], "path": "f.txt", "media_type": f"image/{kind}"}
    assert entry["result"] == image
    assert await read(client, b"GIF89a is a format.") == "GIF89a is a format."


async def test_what_is_not_text_is_refused(client):
    assert await read(client, bytes(range(256))) == ("failed", "not_text")
    assert await read(client, b"caf\xe9", encoding="utf-8") == ("failed", "not_text")
    for name in "nonsense", "zlib":
        assert await read(client, b"text", encoding=name) == ("failed", "invalid_arguments")


async def test_lines_are_counted_as_in_an_editor(client):
    content = "one\u2028still\x0cone\r\ntwo\rthree\nfour".encode()
    assert await read(client, content, start_line=2, line_count=2) == "two\rthree\n"
    assert await read(client, content, start_line=10**30, line_count=10**30) == ""


async def test_a_written_file_is_read_listed_and_downloaded(client):
    step = await client.calls(
        call("write_file", path="notes/é.txt", content="old"),
        call("write_file", path=".\\notes\\e\u0301.txt", content="né\r\n"),
        call("read_file", path="notes/é.txt"),
        call("list_files"),
    )
    assert outcomes(step)[2:] == ["né\r\n", [{"path": "notes/é.txt", "size": 5}]]
    folder = f"{TASKS}/{step['task_id']}/artifacts"
    versions = [(await client.get(f"{folder}/{artifact['artifact_id']}")).content for artifact in step["artifacts"]]
    assert versions == [b"old", "né\r\n".encode()]


async def test_no_path_leaves_the_workspace(client, tmp_path):
    outside = tmp_path / "outside.txt"
    outside.write_text("private")
    paths = [str(outside), "../outside.txt", "a/../../outside.txt", "..\\outside.txt", "C:\\a.txt", "a\x00", "", "a/"]
    paths += ["D:x.txt", "./d:x.txt"]
    step = await client.calls(
        *(call("read_file", path=path) for path in paths), *(call("write_file", path=p, content="x") for p in paths)
    )
    assert outcomes(step) == [("failed", "invalid_path")] * 2 * len(paths)
    assert (step["artifacts"], outside.read_text()) == ([], "private")


async def test_tasks_do_not_share_files_and_a_miss_names_what_is_there(client):
    first = await client.calls(call("write_file", path="report.txt", content="x"), call("read_file", path="raport.txt"))
    assert "'report.txt'" in results(first)[1]["error"]["message"]
    assert outcomes(await client.calls(call("read_file", path="report.txt"))) == [("failed", "not_found")]
