"""Read `output.tar.xz`, and restore it to an S3 server and an MLflow registry."""

import hashlib
import json
import tarfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

BUCKETS = "recordings", "reports", "mlflow"
OUTPUT_PREFIX = "reports/penwatch/"


@cache
def read_tarball():
    with tarfile.open(Path(__file__).with_name("output.tar.xz")) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


@cache
def get_stored_objects(prefix=""):
    """Map each `BUCKET/KEY` under `prefix` to its bytes. Video and stills are zero bytes."""
    files = read_tarball()
    objects = {path: bytes(size) for path, size in json.loads(files["sizes.json"]).items()}
    objects |= {name[3:]: data for name, data in files.items() if name.startswith("s3/")}
    return {path: data for path, data in objects.items() if path.startswith(prefix)}


def list_etags(s3):
    """Map each `BUCKET/KEY` on the server to its ETag."""
    return {
        f"{bucket}/{entry['Key']}": entry["ETag"].strip('"')
        for bucket in BUCKETS
        for page in s3.get_paginator("list_objects_v2").paginate(Bucket=bucket)
        for entry in page.get("Contents", [])
    }


def get_object(s3, path):
    bucket, key = path.split("/", 1)
    return s3.get_object(Bucket=bucket, Key=key)["Body"].read()


def put_objects(s3, objects):
    def put_object(path):
        bucket, key = path.split("/", 1)
        s3.put_object(Bucket=bucket, Key=key, Body=objects[path])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(put_object, objects))


def delete_objects(s3, paths):
    paths = list(paths)
    for bucket in BUCKETS:
        keys = [path.split("/", 1)[1] for path in paths if path.startswith(f"{bucket}/")]
        if keys:
            s3.delete_objects(Bucket=bucket, Delete={"Objects": [{"Key": key} for key in keys]})


def restore_objects(s3, objects):
    """Make `BUCKETS` hold exactly `objects`, uploading only those that differ."""
    for bucket in BUCKETS:
        s3.create_bucket(Bucket=bucket)
    etags = list_etags(s3)
    delete_objects(s3, etags.keys() - objects.keys())
    changed = [
        path for path in objects if etags.get(path) != hashlib.md5(objects[path]).hexdigest()
    ]
    put_objects(s3, {path: objects[path] for path in changed})


def restore_registry(database_path):
    """Create a SQLite registry whose `mounting@champion` points at the stored artifacts."""
    from mlflow import MlflowClient

    registry = json.loads(read_tarball()["registry.json"])
    client = MlflowClient(f"sqlite:///{database_path}", f"sqlite:///{database_path}")
    client.create_registered_model("mounting", tags=registry["model_tags"])
    client.create_model_version("mounting", registry["source"], tags=registry["version_tags"])
    client.set_registered_model_alias("mounting", "champion", "1")
