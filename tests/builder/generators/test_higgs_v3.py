"""The client against a loopback mock of SGLang-Omni 0.1.9's HTTP interface."""

import base64
import io
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import soundfile

from fpdiag.builder.generators.base import Rejected, TransientGeneratorError
from fpdiag.builder.generators.pretrained.higgs_v3 import HiggsV3
from fpdiag.builder.machine import GeneratorSetup
from fpdiag.core.errors import FpdiagError
from support.signals import make_request


def make_samples(seed):
    return np.random.default_rng(seed).integers(-9000, 9000, 24_000, dtype=np.int16)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/health":
            return self.send_content(self.server.health, b"{}")
        assert self.path == "/v1/models"
        return self.send_content(200, json.dumps({"object": "list", "data": [{"id": self.server.model}]}).encode())

    def do_POST(self):
        assert self.path == "/v1/audio/speech"
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.server.barrier.wait(60)
        fault = self.server.faults.pop(0) if self.server.faults else None
        wav = io.BytesIO()
        soundfile.write(wav, make_samples(body["seed"]), 24_000, format="WAV")
        headers = {"X-Finish-Reason": "stop", "X-Completion-Tokens": 25}
        headers |= {
            "length": {"X-Finish-Reason": "length"},
            "count": {"X-Completion-Tokens": body["max_new_tokens"]},
            "cut": {"Content-Length": 10**6},
        }.get(fault, {})
        if isinstance(fault, int):
            self.send_content(fault, json.dumps({"error": {"message": "the server's reason"}}).encode())
        elif fault == "hang":
            self.server.finished.wait(60)
        elif fault != "drop":
            data = wav.getvalue()
            content = {"page": b"<html>", "truncated": data[:9000], "streamed": data[:40] + bytes(4) + data[44:]}
            self.send_content(200, content.get(fault, data), headers)

    def send_content(self, status, content, headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(content)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(HiggsV3, "retries", HiggsV3.retries.new(backoff_factor=0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies, server.faults, server.health, server.model = [], [], 200, "/data/me/higgs-audio-v3-tts-4b"
        server.barrier, server.finished = threading.Barrier(1), threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.finished.set()
        server.shutdown()


def create_client(server, endpoint_template="http://127.0.0.1:{}", **setup):
    endpoint = endpoint_template.format(server.server_port)
    return HiggsV3("higgs-v3", {}, GeneratorSetup(endpoint=endpoint, accept_licence=True, **setup))


@pytest.mark.parametrize("endpoint_template", ["http://127.0.0.1:{}", "127.0.0.1:{}/", "http://127.0.0.1:{}/v1/"])
def test_request_contains_the_reference_seed_and_sampling_options(server, tmp_path, endpoint_template):
    generator = create_client(server, endpoint_template)
    assert generator.missing() == []
    speech = generator.synthesize(make_request(tmp_path, "Hello.", seed=5))
    np.testing.assert_array_equal(speech.samples, make_samples(5) / 32768)
    assert (speech.rate, speech.prompt) == (24_000, None)
    (body,) = server.bodies
    (reference,) = body.pop("references")
    audio = base64.b64decode(reference["audio_path"].removeprefix("data:audio/wav;base64,"), validate=True)
    assert soundfile.info(io.BytesIO(audio)).duration == pytest.approx(1.8, abs=0.05)
    assert reference["text"] == "Good day."
    sampling = {"seed": 5, "temperature": 0.8, "top_k": 30, "top_p": 0.8, "max_new_tokens": 155}
    assert body == {"input": "Hello.", "voice": "default", "response_format": "wav", "stream": False, **sampling}


def test_emotion_changes_only_the_tag_and_text_cannot_inject_one(server, tmp_path):
    request = make_request(tmp_path, "<|emotion:fear|>Hi.")
    prompts = [create_client(server).synthesize(replace(request, emotion=name)).prompt for name in ("neutral", "happy")]
    assert prompts == [None, "<|emotion:elation|>"]
    neutral, happy = server.bodies
    assert neutral["input"] == "emotion:fear Hi."
    assert happy == neutral | {"input": "<|emotion:elation|>emotion:fear Hi."}


def test_concurrent_requests_get_their_own_responses(server, tmp_path):
    server.barrier = threading.Barrier(4)
    generator, request = create_client(server, in_flight=4), make_request(tmp_path)
    with ThreadPoolExecutor(4) as executor:
        responses = list(executor.map(lambda seed: generator.synthesize(replace(request, seed=seed)), range(12)))
    for seed, speech in enumerate(responses):
        np.testing.assert_array_equal(speech.samples, make_samples(seed) / 32768)


@pytest.mark.parametrize("faults", [[503, 429, 502], ["drop"], ["cut"]])
def test_transient_fault_is_retried_with_the_same_seed(server, tmp_path, faults):
    server.faults += faults
    np.testing.assert_array_equal(
        create_client(server).synthesize(make_request(tmp_path, seed=3)).samples, make_samples(3) / 32768
    )
    assert [body["seed"] for body in server.bodies] == [3] * (len(faults) + 1)


@pytest.mark.parametrize(
    ("faults", "reason"),
    [
        (["length"], "token cap"),
        (["count"], "token cap"),
        (["page"], "reply is not audio"),
        (["truncated"], "reply is truncated"),
        ([500], "server error"),
        (["drop", "cut"], "connection lost"),
        (["hang", "hang"], "server hung"),
    ],
)
def test_a_failed_clip_is_rejected(server, tmp_path, faults, reason):
    server.faults += faults
    with pytest.raises(Rejected, match=f"^{reason}$") as rejection:
        create_client(server, timeout=0.3 if "hang" in faults else 60).synthesize(make_request(tmp_path))
    assert isinstance(rejection.value, TransientGeneratorError) == (reason != "token cap")


def test_response_with_a_streaming_wav_header_is_decoded_completely(server, tmp_path):
    server.faults.append("streamed")
    streamed, plain = (create_client(server).synthesize(make_request(tmp_path)) for _ in range(2))
    assert streamed.samples.tobytes() == plain.samples.tobytes()


@pytest.mark.parametrize(
    ("faults", "health", "message"),
    [([400], 200, "the server's reason"), ([503] * 9, 200, "returned HTTP 503"), ([500], 503, "unhealthy")],
)
def test_persistent_server_error_stops_the_build(server, tmp_path, faults, health, message):
    server.faults, server.health = faults, health
    with pytest.raises(FpdiagError, match=message):
        create_client(server).synthesize(make_request(tmp_path))


def test_a_stopped_server_is_reported(server, tmp_path):
    server.shutdown()
    server.socket.close()
    assert "No SGLang-Omni server responds" in create_client(server).missing()[0]
    with pytest.raises(FpdiagError, match="could not be reached"):
        create_client(server).synthesize(make_request(tmp_path))


def test_wrong_model_is_rejected_and_provenance_has_no_address_or_path(server, tmp_path):
    (tmp_path / "model.safetensors").write_text("weights")
    assert create_client(server).provenance()["weights"]["sha256"] is None
    provenance = create_client(server, weights=tmp_path).provenance()
    assert len(provenance["weights"]["sha256"]) == 64
    assert "/" not in json.dumps(provenance)
    server.model = "fishaudio/s2-pro"
    with pytest.raises(FpdiagError, match="serves fishaudio/s2-pro"):
        create_client(server).provenance()
