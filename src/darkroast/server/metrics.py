"""What /metrics tells Prometheus."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

REQUESTS = Counter("darkroast_requests", "Requests answered.", ["route", "code"], registry=REGISTRY)
SECONDS = Histogram(
    "darkroast_request_seconds", "Time to answer a request.", ["route"], registry=REGISTRY
)
IMAGES = Counter(
    "darkroast_images", "Images sent for prediction, good or bad.", ["outcome"], registry=REGISTRY
)
BATCH_SIZE = Histogram(
    "darkroast_batch_size",
    "Images that went to a model together.",
    buckets=(1, 2, 4, 8, 16, 32),
    registry=REGISTRY,
)
QUEUED = Gauge("darkroast_queued_predictions", "Prediction requests in hand.", registry=REGISTRY)
SERVICES = Gauge("darkroast_services", "Services.", registry=REGISTRY)
JOBS_RUNNING = Gauge("darkroast_jobs_running", "Training jobs at work.", registry=REGISTRY)
JOBS_ENDED = Counter(
    "darkroast_jobs_ended", "Training jobs that ended.", ["status"], registry=REGISTRY
)
RESTARTS = Counter(
    "darkroast_restarts", "Processes of jobs or models that were lost.", ["of"], registry=REGISTRY
)
