"""Real storage services on loopback. Import the fixtures that a module needs: `azurite`, `azurite_tls`, `s3`."""

import base64
import datetime
import ipaddress
import json
import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from .services import free_port, npm_install

ACCOUNT = "acct"
KEY = base64.b64encode(b"a dummy key for tests").decode()


@contextmanager
def _running(command, port, log, env=None):
    with log.open("w") as output:
        process = subprocess.Popen(
            command, stdout=output, stderr=output, cwd=log.parent, env={**os.environ, **(env or {})}
        )
    try:
        while True:
            assert process.poll() is None, log.read_text()
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.05)
        yield
    finally:
        process.kill()
        process.wait()


class Azurite:
    """`url` is the account's URL. `env` makes `az://acct/...` mean this service, with its key."""

    account, key = ACCOUNT, KEY

    def __init__(self, url, certificate=None):
        from azure.storage.blob import BlobServiceClient

        self.url, self.certificate = url, certificate
        self.env = {"AZURE_STORAGE_CONNECTION_STRING": f"AccountName={ACCOUNT};AccountKey={KEY};BlobEndpoint={url}"}
        credential = {"account_name": ACCOUNT, "account_key": KEY}
        self.client = BlobServiceClient(url, credential, connection_verify=str(certificate) if certificate else True)

    def new_container(self):
        name = f"c{secrets.token_hex(6)}"
        self.client.create_container(name)
        return name

    def put(self, container, name, content):
        self.client.get_blob_client(container, name).upload_blob(content, overwrite=True)
        return f"az://{ACCOUNT}/{container}/{name}"

    def get(self, container, name):
        return self.client.get_blob_client(container, name).download_blob().readall()

    @staticmethod
    def token(audience="https://storage.azure.com"):
        """Azurite checks a token's audience and times, but not its signature."""
        now = int(time.time())
        claims = {
            "aud": audience,
            "iss": "https://sts.windows.net/t/",
            "iat": now - 60,
            "nbf": now - 60,
            "exp": now + 3600,
        }
        parts = [json.dumps(part).encode() for part in ({"alg": "HS256", "typ": "JWT"}, claims)]
        return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in (*parts, b"unsigned"))


@contextmanager
def run_azurite(folder, *, tls=False):
    program = npm_install("azurite", "azurite@3.35.0") / "node_modules/.bin/azurite-blob"
    port = free_port()
    command = [str(program), "--blobHost", "127.0.0.1", "--blobPort", str(port), "--location", str(folder)]
    command += ["--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    certificate = None
    if tls:
        certificate, own, key = _write_certificates(folder)
        command += ["--oauth", "basic", "--cert", str(own), "--key", str(key)]
    with _running(command, port, folder / "azurite.log", {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}):
        yield Azurite(f"{'https' if tls else 'http'}://127.0.0.1:{port}/{ACCOUNT}", certificate)


def _write_certificates(folder):
    """An authority's certificate, and a certificate and key for 127.0.0.1 that it signed."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    authority_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)

    def certificate(name, own_key, *extensions):
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={text}") for text in ("authority", name))
        builder = x509.CertificateBuilder(
            issuer, subject, own_key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        for extension in extensions:
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(authority_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    may_sign = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    own_id = x509.SubjectKeyIdentifier.from_public_key(authority_key.public_key())
    issuer_id = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(own_id)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    paths = [folder / name for name in ("authority.pem", "certificate.pem", "key.pem")]
    paths[0].write_bytes(certificate("authority", authority_key, x509.BasicConstraints(True, None), may_sign, own_id))
    paths[1].write_bytes(certificate("127.0.0.1", key, address, issuer_id))
    paths[2].write_bytes(
        key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return paths


class S3:
    """`env` makes `s3://...` mean this service."""

    def __init__(self, url):
        import boto3

        self.url = url
        keys = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}
        self.env = {"AWS_ENDPOINT_URL": url, "AWS_REGION": "us-east-1", **keys}
        self.client = boto3.client("s3", "us-east-1", endpoint_url=url, **{name.lower(): v for name, v in keys.items()})

    def new_bucket(self):
        name = f"b{secrets.token_hex(6)}"
        self.client.create_bucket(Bucket=name)
        return name

    def put(self, bucket, key, content):
        self.client.put_object(Bucket=bucket, Key=key, Body=content)
        return f"s3://{bucket}/{key}"

    def get(self, bucket, key):
        return self.client.get_object(Bucket=bucket, Key=key)["Body"].read()


@contextmanager
def run_s3(folder):
    port = free_port()
    with _running([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], port, folder / "moto.log"):
        yield S3(f"http://127.0.0.1:{port}")


@contextmanager
def environment(variables):
    """Set variables for a fixture that outlives `monkeypatch`."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, str(value))
        yield


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    """Azurite over HTTP, for an account key."""
    with run_azurite(tmp_path_factory.mktemp("azurite")) as service:
        yield service


@pytest.fixture(scope="session")
def azurite_tls(tmp_path_factory):
    """Azurite over HTTPS, for tokens too. Point `REQUESTS_CA_BUNDLE` at its `certificate`."""
    with run_azurite(tmp_path_factory.mktemp("azurite"), tls=True) as service:
        yield service


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with run_s3(tmp_path_factory.mktemp("s3")) as service:
        yield service
