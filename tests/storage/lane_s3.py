"""S3, as moto serves it on this machine: pytest tests/storage/lane_s3.py"""

import json
import uuid

import boto3
import fsspec
import numpy as np
import pytest
import s3fs
from moto import settings
from moto.server import ThreadedMotoServer
from storage_cases import SAMPLES, assert_same_tree, warned

import interop

# botocore and its server leave sockets to the collector. What interop has to say still fails a test.
pytestmark = pytest.mark.filterwarnings("ignore", "error::interop.UnconvertedWarning")
TREE = {"w": np.arange(1 << 19, dtype=np.float32)}


@pytest.fixture(scope="module")
def endpoint():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


def client_of(service, endpoint):
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    return boto3.client(service, endpoint_url=endpoint, region_name="us-east-1", **keys)


def sign_in(monkeypatch, endpoint, key="test", secret="test"):
    options = {"endpoint_url": endpoint, "key": key, "secret": secret}
    monkeypatch.setitem(fsspec.config.conf, "s3", options | {"client_kwargs": {"region_name": "us-east-1"}})


@pytest.fixture
def other(endpoint):
    return client_of("s3", endpoint)


@pytest.fixture
def bucket(endpoint, other, monkeypatch):
    other.create_bucket(Bucket=(name := uuid.uuid4().hex))
    sign_in(monkeypatch, endpoint)
    return name


def allow_only(actions, endpoint, monkeypatch):
    iam, name = client_of("iam", endpoint), uuid.uuid4().hex
    iam.create_user(UserName=name)
    policy = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": actions, "Resource": "*"}]}
    iam.put_user_policy(UserName=name, PolicyName="only", PolicyDocument=json.dumps(policy))
    key = iam.create_access_key(UserName=name)["AccessKey"]
    sign_in(monkeypatch, endpoint, key["AccessKeyId"], key["SecretAccessKey"])
    monkeypatch.setattr(settings, "INITIAL_NO_AUTH_ACTION_COUNT", 0)


def test_a_model_folder(bucket):
    interop.save(f"s3://{bucket}/m/model.safetensors", TREE)
    interop.save(f"s3://{bucket}/m/more/extra.npz", TREE)
    for path in ("m", "m/"):
        assert_same_tree(warned("more/extra.npz", interop.load, f"s3://{bucket}/{path}"), TREE)
    for cache in ("filecache", "blockcache"):
        assert_same_tree(interop.load(f"{cache}::s3://{bucket}/m/more/extra.npz"), TREE)
    for path in ("absent", "absent/"):
        with pytest.raises(FileNotFoundError):
            interop.load(f"s3://{bucket}/{path}")
    with pytest.raises(IsADirectoryError):
        interop.save(f"s3://{bucket}/m", TREE)


def test_a_step_that_another_client_adds_is_seen(bucket, other):
    for step, sample in enumerate(("orbax", "orbax_aggregated"), 1):
        for path in filter(lambda path: path.is_file(), (SAMPLES / sample).rglob("*")):
            other.upload_file(path, bucket, f"run/{step}/default/{path.relative_to(SAMPLES / sample)}")
        loaded = interop.load(f"s3://{bucket}/run", to="numpy")
        assert_same_tree(loaded, interop.load(SAMPLES / sample, to="numpy"))


def test_a_file_that_another_client_replaces_is_refused(bucket, other, monkeypatch):
    interop.save(f"s3://{bucket}/x", TREE)
    system = fsspec.filesystem("s3")
    assert isinstance(system, s3fs.S3FileSystem)

    def replacing(*args, fetch=system.cat_file, **options):
        data = fetch(*args, **options)
        other.put_object(Bucket=bucket, Key="x", Body=interop.dumps({"w": -TREE["w"]}))
        return data

    monkeypatch.setattr(system, "cat_file", replacing)
    with pytest.raises(interop.InteropError, match="replaced while it was read"):
        interop.load(f"s3://{bucket}/x")


def test_one_file_needs_no_right_to_list(bucket, endpoint, monkeypatch):
    allow_only(["s3:GetObject", "s3:HeadObject", "s3:PutObject"], endpoint, monkeypatch)
    interop.save(f"s3://{bucket}/x", TREE)
    assert_same_tree(interop.load(f"s3://{bucket}/x"), TREE)
    with pytest.raises(PermissionError):
        fsspec.filesystem("s3").ls(bucket)


def test_a_denial_is_a_permission_error(bucket, endpoint, monkeypatch):
    interop.save(f"s3://{bucket}/x", TREE)
    allow_only(["s3:ListBucket"], endpoint, monkeypatch)
    for call in (interop.load, lambda url: interop.save(url, TREE)):
        with pytest.raises(PermissionError, match="denied") as caught:
            call(f"s3://{bucket}/x")
        assert isinstance(caught.value, interop.InteropError)
