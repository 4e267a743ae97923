"""Results on S3, here a stand-in on loopback whose one key may touch only one prefix."""

import threading
from urllib.parse import parse_qs

import numpy as np
import pytest

from sensemble_app.faults import UsageError
from sensemble_app.store.arrays.files import Files
from tests.jobs import decay

pytestmark = pytest.mark.slow
DENIED = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


class Policy:
    """As s3:GetObject, PutObject and DeleteObject on lab/ours/*, and ListBucket of that prefix."""

    def __init__(self, app):
        self.app, self.is_enforced = app, False

    def __call__(self, request, start):
        path, query = request["PATH_INFO"], parse_qs(request["QUERY_STRING"], True)
        lists = request["REQUEST_METHOD"] == "GET" and query.get("prefix", [""])[0][:5] == "ours/"
        on_bucket = path.rstrip("/") == "/lab" and (lists or "delete" in query)
        if self.is_enforced and not (path.startswith("/lab/ours/") or on_bucket):
            start("403 Forbidden", [("Content-Type", "application/xml")])
            return [DENIED]
        return self.app(request, start)


@pytest.fixture
def s3(monkeypatch):
    import boto3
    import s3fs
    from moto.moto_server.werkzeug_app import create_backend_app
    from werkzeug.serving import make_server

    policy = Policy(create_backend_app("s3"))
    server = make_server("127.0.0.1", 0, policy, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    settings = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "DEFAULT_REGION": "us-east-1"}
    settings |= {"ENDPOINT_URL": f"http://127.0.0.1:{server.port}", "EC2_METADATA_DISABLED": "true"}
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    s3fs.S3FileSystem.clear_instance_cache()
    policy.client = boto3.Session().client("s3")
    policy.client.create_bucket(Bucket="lab")
    yield policy
    server.shutdown()


def test_a_server_works_within_its_prefix(s3, start_server):
    s3.is_enforced = True
    server, k = start_server(results_url="s3://lab/ours"), np.linspace(0.1, 1, 5000)
    tensor = server.client.upload(k[:, None])
    job = server.client.submit(decay(ensemble={"columns": ["k"], "tensor": tensor}))
    np.testing.assert_allclose(job.result()["y"][..., 0], 2 * np.exp(-np.outer(k, [1, 2])), 1e-8)
    job.delete()
    tensor.delete()
    assert "Contents" not in s3.client.list_objects_v2(Bucket="lab", Prefix="ours/")


def test_a_mistyped_bucket_is_not_made(s3, tmp_path):
    with pytest.raises(UsageError, match="s3://lbb/ours"):
        Files(tmp_path, "s3://lbb/ours").prepare()
    assert [bucket["Name"] for bucket in s3.client.list_buckets()["Buckets"]] == ["lab"]
