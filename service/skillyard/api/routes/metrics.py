"""What Prometheus scrapes."""

from litestar import Response, get

from skillyard.api.guards import admin_only
from skillyard.api.replies import bytes_reply
from skillyard.api.requests import TheRuntime
from skillyard.runtime.metrics import MEDIA_TYPE


@get("/metrics", operation_id="getMetrics", media_type="text/plain", guards=[admin_only])
async def get_metrics(runtime: TheRuntime) -> Response[str]:
    """Read counts of calls, errors, latency, tokens and waiting work, in Prometheus's text format."""
    return bytes_reply(await runtime.metrics.report(runtime.engine), media_type=MEDIA_TYPE)


routes = [get_metrics]
