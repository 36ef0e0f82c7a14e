"""A small server of the Open Inference Protocol on loopback, written from its specification. It can be made to fail."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

LENGTH = "Inference-Header-Content-Length"


class Server(ThreadingHTTPServer):
    """`fault` gets the number of each inference and its scores. It may return a status, or other scores."""

    daemon_threads = True

    def __init__(self, model, input_shape, output_shape, binary=True, longest=64, token=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.model, self.input_shape, self.output_shape = model, input_shape, output_shape
        self.binary, self.longest, self.token = binary, longest, token
        self.fault = lambda number, scores: None
        self.version, self.requests, self.images, self.binary_requests = "3", 0, 0, 0
        self.lock = threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_port}/v2/models/signs"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        """A client that gave up waiting is no news."""

    def __exit__(self, *details):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def reply(self, status, content, tail=b""):
        start = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(start) + len(tail)))
        if tail:
            self.send_header(LENGTH, str(len(start)))
        if status == 307:
            self.send_header("Location", self.server.elsewhere)
        self.end_headers()
        self.wfile.write(start + tail)

    def is_refused(self):
        given = self.headers.get("Authorization")
        if refused := self.server.token and given != f"Bearer {self.server.token}":
            self.reply(401, {"error": f"{given} is not known"})
        return refused

    def do_GET(self):
        server = self.server
        if self.is_refused():
            return
        if self.path == "/v2":
            extensions = ["binary_tensor_data"] * server.binary
            self.reply(200, {"name": "tiny-server", "version": "1.2", "extensions": extensions})
        elif self.path == "/v2/models/signs":
            inputs = [{"name": "pixels", "datatype": "FP32", "shape": server.input_shape}]
            outputs = [{"name": "scores", "datatype": "FP32", "shape": server.output_shape}]
            self.reply(200, {"name": "signs", "versions": [server.version], "inputs": inputs, "outputs": outputs})
        else:
            self.reply(404, {"error": "no such model"})

    def do_POST(self):
        server = self.server
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.is_refused():
            return
        length = int(self.headers.get(LENGTH, len(body)))
        (given,) = json.loads(body[:length])["inputs"]
        values = np.array(given["data"], "<f4") if "data" in given else np.frombuffer(body[length:], "<f4")
        images = values.reshape(given["shape"])
        if len(images) > server.longest:
            return self.reply(400, {"error": "the batch is too large"})
        with server.lock:
            server.requests += 1
            server.images += len(images)
            server.binary_requests += "data" not in given
            number = server.requests
            scores = np.asarray(server.model(images.copy()), "<f4")
        fault = server.fault(number, scores)
        if isinstance(fault, int):
            return self.reply(fault, {"error": "as the test wishes"})
        scores = scores if fault is None else fault
        output = {"name": "scores", "datatype": "FP32", "shape": scores.shape}
        if "data" in given:
            output["data"] = scores.ravel().tolist()
        else:
            output["parameters"] = {"binary_data_size": scores.nbytes}
        content = {"model_name": "signs", "model_version": server.version, "outputs": [output]}
        self.reply(200, content, b"" if "data" in given else scores.tobytes())
