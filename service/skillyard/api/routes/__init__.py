"""Every route of the service."""

from skillyard.api.routes import (
    a2a,
    agent_protocol,
    calls,
    credentials,
    forks,
    frontends,
    health,
    metrics,
    oidc,
    replies,
    skills,
    tasks,
    tokens,
    trajectories,
    triggers,
    waits,
)

ROUTES = [
    *agent_protocol.routes,
    *a2a.routes,
    *tasks.routes,
    *forks.routes,
    *waits.routes,
    *calls.routes,
    *trajectories.routes,
    *tokens.routes,
    *oidc.routes,
    *skills.routes,
    *replies.routes,
    *credentials.routes,
    *triggers.routes,
    *frontends.routes,
    *health.routes,
    *metrics.routes,
]
