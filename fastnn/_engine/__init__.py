"""Steps, feeds and optimisers, and the loop that replays a step on a back end."""
