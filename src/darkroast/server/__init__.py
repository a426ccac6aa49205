"""DeepDetect's HTTP API. Models, jobs and decoders all run in children, so this starts no torch."""
