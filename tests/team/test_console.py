"""The console, in a real browser."""

import io
import json
import re
from base64 import b64encode

import numpy as np
import pytest
from playwright.sync_api import expect

from sensemble_app.api.console.drafts import examples
from tests.jobs import ROOT, decay, endless, one_state, sir
from tests.populations import population, study
from tests.servers import KEYS, Server
from tests.solvers.formats.test_petab_speed import MODEL, relaxation

pytestmark = pytest.mark.slow
HOSTILE = '<img src=x onerror=alert(1)></script>"${1}'
JOB = """name: Decay
model:
  states: {y: 2}
  parameters: {k: 0.5}
  equations:
    y: -k*y
ensemble: {values: {k: [0.5, 1]}}
time: {save: [1, 2]}
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    running = Server(tmp_path_factory.mktemp("server"), api_keys=KEYS)
    yield running
    running.stop()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def editor(page):
    return page.get_by_label("The job, in YAML or JSON")


def chart(page):
    return page.get_by_role("img", name="Chart of").first


def read_first_point(page):
    expect(chart(page).locator("g path").first).to_be_attached()
    chart(page).press("ArrowRight")
    return page.locator("output").first


def test_from_an_empty_server_through_an_error_to_a_plot_and_its_download(start_server, visit):
    page = visit(start_server(api_keys=KEYS))
    page.get_by_label("Key").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("does not know that key")
    page.get_by_label("Key").fill("alpha-key")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Start from an example").click()
    expect(page.get_by_role("heading", name="Plan")).to_be_visible()

    editor(page).fill(JOB.replace("-k*y", "-kk*y"))
    expect(page.get_by_role("alert")).to_contain_text("model.equations.y")
    expect(page.get_by_role("button", name="Go to line 6")).to_be_visible()
    editor(page).fill(JOB)
    expect(page.get_by_role("heading", name="Plan")).to_be_visible()
    editor(page).press("Control+Enter")
    expect(page.get_by_text("2 of 2 members solved")).to_be_visible()
    expect(page.get_by_role("heading", name="Route, and why")).to_be_visible()
    expect(read_first_point(page)).to_have_text("t = 1, y = 0.735759, member 1")
    page.get_by_role("textbox", name="Members").fill("0")
    expect(page.locator(".title")).to_have_text("member 0")
    expect(read_first_point(page)).to_contain_text("t = 1, y = 1.21306")

    with page.expect_download() as saving:
        press(page, "NumPy")
    np.testing.assert_allclose(
        np.load(saving.value.path())["y"][1].ravel(), 2 / np.e ** np.array([1, 2]), 1e-6
    )
    page.get_by_role("link", name="Run again with changes").click()
    expect(editor(page)).to_have_value(JOB)


def test_progress_a_cancel_filters_and_a_deletion(visit, server):
    server.client.submit(decay(name="other"))
    page = visit(server, "alpha-key")
    job = server.client.submit(endless() | {"name": "For ever", "tags": ["long"]})
    row = page.get_by_role("row").filter(has_text="For ever")
    expect(row).to_contain_text("solving")
    row.get_by_role("button", name="Cancel").click()
    expect(row).to_contain_text("cancelled")
    row.get_by_role("link", name="long").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    press(page, "Delete")
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page.get_by_text("No job fits")).to_be_visible()
    assert server.http.get(f"/v1/jobs/{job.id}").status_code == 404


def test_a_shared_job_with_hostile_text_and_failures(visit, server):
    ensemble = {"values": {"k": [-1, 1, None]}, "ids": [HOSTILE, "$a$", "c"]}
    caption = {"name": HOSTILE, "description": HOSTILE, "tags": [HOSTILE], "warnings": [HOSTILE]}
    job = server.client.submit(decay(model=one_state("k*y^2", k=1), ensemble=ensemble, **caption))
    page, theirs = visit(server, "alpha-key", f"/#/jobs/{job.wait().id}"), visit(server, "beta-key")
    expect(theirs.get_by_text("No jobs yet")).to_be_visible()
    press(page, "Edit or share")
    page.get_by_role("checkbox", name="beta").check()
    press(page, "Save")
    theirs.get_by_role("link", name=HOSTILE).first.click()
    expect(theirs.get_by_role("heading", level=1)).to_have_text(HOSTILE)
    expect(theirs.locator(".legend")).to_contain_text(HOSTILE[:25])
    expect(theirs.locator(".legend")).to_contain_text("member $a$")
    expect(theirs.get_by_role("row").filter(has_text="(status 5)").first).to_contain_text(
        "not valid"
    )
    expect(theirs.get_by_role("button", name=re.compile("Delete|Edit"))).to_have_count(0)
    expect(theirs.locator("main img, main script")).to_have_count(0)


def test_dropped_files_are_run_and_come_back_for_a_rerun(visit, server, tmp_path):
    page = visit(server, "alpha-key", "/#/new")
    (tmp_path / "model.xml").write_text(MODEL)
    (tmp_path / "old_rates.csv").write_text("k\n5\n")
    (tmp_path / "rates.csv").write_text("id;k\nslow;0,01\nfast;2\n")
    for name in ("model.xml", "old_rates.csv", "rates.csv"):
        page.get_by_label("Add or drop").set_input_files(tmp_path / name)
        expect(editor(page)).to_have_value(re.compile(f'"{name}"'))
    press(page, "Run")
    page.get_by_role("textbox", name="Members").fill("slow")
    expect(page.locator(".title")).to_have_text("member slow")
    np.testing.assert_allclose(server.client.jobs()[0].result()["y_final"][0], 1 + 1 / np.e, 1e-5)
    page.reload()
    page.get_by_role("link", name="Run again with changes").click()
    expect(editor(page)).to_have_value(re.compile("sbml: model.xml"))
    expect(page.get_by_role("heading", name="Plan")).to_be_visible()

    (folder := tmp_path / "petab").mkdir()
    relaxation(folder, 1, seen=1.5)
    page.get_by_label("Add or drop").set_input_files([*folder.iterdir()])
    expect(editor(page)).to_have_value(re.compile("petab:"))
    press(page, "Run")
    expect(page.get_by_role("row").filter(has_text="0.3465")).to_be_visible()  # ln(2)/2


def assembled(server, job, files):
    given = {"text": json.dumps(job), "files": {n: b64encode(b).decode() for n, b in files.items()}}
    return server.http.post("/v1/console/assemble", json=given).json()


def test_files_mean_what_they_mean_on_the_command_line(server):
    np.savez(table := io.BytesIO(), k=np.ones(2, "float32"))
    job = assembled(server, decay(ensemble={"file": "k.npz"}), {"k.npz": table.getvalue()})
    assert job["solver"]["dtype"] == "float32"
    inputs = {name: {"file": f"{name}/rain.csv"} for name in "ab"}
    job = decay(model=one_state("a + b") | {"inputs": inputs})
    assert "two folders" in assembled(server, job, {"rain.csv": b"t,value\n0,1\n2,1\n"})["detail"]


def test_a_rerun_does_not_share_again_what_was_withdrawn(server):
    job = server.client.submit(decay(name="first", share=["beta"])).update(name="now", share=[])
    text = server.http.get(f"/v1/console/jobs/{job.id}/draft").json()["text"]
    assert text.startswith("name: now\n")
    assert "beta" not in text


def test_a_damaged_result_is_not_drawn(server):
    job = server.client.submit(sir("solve", 5000)).wait()
    for chunk in (server.data_dir / "results" / job.id).iterdir():
        content = bytearray(chunk.read_bytes())
        content[100] ^= 1
        chunk.write_bytes(content)
    assert server.http.get(f"/v1/console/jobs/{job.id}/plot").json()["code"] == "lost"
    job.delete()


def test_a_job_reaches_no_file_of_the_servers(server):
    for path in (ROOT / "examples" / "subjects.csv", "~/../etc/passwd"):
        reply = assembled(server, decay(ensemble={"file": str(path)}), {"other.csv": b"k\n1\n"})
        assert "is attached" in reply["detail"]
    assert server.http.get("/static/..%2Fpages.py").status_code == 404


def test_every_analysis_is_drawn_on_a_narrow_dark_screen(visit, server):
    jobs = [example["text"] for example in examples()]
    jobs += [sir(kind) for kind in ("local", "morris", "dgsm", "solve")]
    jobs += [sir("gradient", loss={"sum": "I"}), sir("solve") | {"time": {"end": 9}}]
    jobs += [population(study([10, 20] * 3, ARM=[1, 2] * 3), 50, kind="vpc", stratify="ARM")]
    page = visit(server, "alpha-key", viewport={"width": 360, "height": 700}, color_scheme="dark")
    for path in ("", "new", "server", *(f"jobs/{server.client.submit(job).id}" for job in jobs)):
        page.goto(f"{server.url}/#/{path}")
        page.reload()
        if path.startswith("jobs"):
            expect(read_first_point(page)).to_contain_text("=")
        else:
            expect(page.locator("tbody tr").first).to_be_visible()
        assert page.locator("html").evaluate("page => page.scrollWidth <= page.clientWidth"), path
    expect(page.locator("html")).to_have_css("background-color", "rgb(20, 24, 29)")


def test_outputs_and_parameters_can_be_picked(visit, server):
    page = visit(server, "alpha-key", f"/#/jobs/{server.client.submit(sir('jacobian')).id}")
    expect(page.locator("figure")).to_have_count(2)
    for picker, name in (("Outputs: all", "I"), ("Parameters: all", "gamma")):
        page.get_by_text(picker).press("Enter")
        page.get_by_role("checkbox", name=name, exact=True).press("Space")
    expect(page.locator("figcaption")).to_have_text(["I"])
    expect(chart(page)).not_to_contain_text("beta")
    page.get_by_label("Show").select_option("the outputs")
    expect(page.locator(".legend")).to_contain_text("median")


def test_the_servers_page_and_the_api_docs_need_no_other_host(visit, server):
    tensor = server.client.upload(np.ones((3, 2)))
    page = visit(server, "alpha-key", "/#/server")
    expect(page.get_by_role("row").filter(has_text=tensor.id)).to_contain_text("48 bytes")
    expect(page.get_by_role("row").filter(has_text="rodas5p").first).to_contain_text("cpu")
    page.get_by_role("link", name="API").click()
    expect(page.get_by_text("/v1/jobs/{job_id}/spec")).to_be_visible()
