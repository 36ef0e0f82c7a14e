"""Models behind a server that speaks the Open Inference Protocol, as Triton, KServe and OpenVINO's do."""
