"""Every route of the service."""

from skillyard.api.routes import (
    agent_protocol,
    credentials,
    health,
    metrics,
    replies,
    skills,
    tasks,
    tokens,
    triggers,
    waits,
)

ROUTES = [
    *agent_protocol.routes,
    *tasks.routes,
    *waits.routes,
    *tokens.routes,
    *skills.routes,
    *replies.routes,
    *credentials.routes,
    *triggers.routes,
    *health.routes,
    *metrics.routes,
]
