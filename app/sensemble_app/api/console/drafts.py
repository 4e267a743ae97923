"""A job as its writer has it: a text, and the files that the text names."""

import json
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from sensemble._remote.payloads import split
from sensemble_solvers.formats.job_file import parse_job_bytes
from sensemble_solvers.formats.linked_files import read_linked_files
from sensemble_solvers.formats.text import decode, only_these_files
from sensemble_solvers.spec import Job
from sensemble_solvers.spec.caption import checked_caption

from ...store.captions import BLANK

_MOST_BYTES_AS_YAML = 200_000
_SBML_FILE = "model.xml"


def examples() -> list[dict[str, str]]:
    paths = sorted(Path(__file__).with_name("examples").glob("*.yaml"))
    texts = [path.read_text("utf-8") for path in paths]
    return [{"name": yaml.safe_load(text)["name"], "text": text} for text in texts]


def assemble(text: bytes, files: dict[str, bytes]) -> bytes:
    """The job as JSON, with its files read in."""
    with only_these_files(files):
        job = read_linked_files(Job.model_validate(parse_job_bytes(text, "job")), Path())
    document, arrays = split(job, store=False)
    for place, array in arrays:
        place["tensor"] = array.tolist()
    return json.dumps(document).encode()


def draft_of(document: bytes, as_sent: bytes | None, caption: dict[str, Any]) -> dict[str, Any]:
    """Models that came as files become files again, which leaves a text that can be edited."""
    job, files = json.loads(document), dict[str, str]()
    sent = BLANK | checked_caption({name: job.pop(name) for name in BLANK if name in job})
    if as_sent and sent == caption:
        return {"text": decode(as_sent, "job"), "files": {}}
    job = {name: value for name, value in caption.items() if value} | job
    if isinstance(model := job.get("model"), dict) and model.get("sbml_text"):
        files[_SBML_FILE], model["sbml"] = model.pop("sbml_text"), _SBML_FILE
    if isinstance(petab := job.get("petab"), dict):
        from sensemble_solvers.formats.petab.files import index_name

        own = {PurePosixPath(name).name: text for name, text in petab["files"].items()}
        if len(own) == len(petab["files"]):
            files, job["petab"] = own, index_name(own)
    if len(text := json.dumps(job)) <= _MOST_BYTES_AS_YAML:
        options = {"sort_keys": False, "allow_unicode": True, "width": 100}
        text = yaml.dump(job, Dumper=_Dumper, default_flow_style=None, **options)  # type: ignore[call-overload]
    return {"text": text, "files": files}


class _Dumper(yaml.SafeDumper):
    """Our reader takes `1e3` for a number, and PyYAML would write that text without quotes."""

    def represent_str(self, text: str) -> Any:
        style = "'" if text[:1] in "0123456789+-." and "\n" not in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_str)
