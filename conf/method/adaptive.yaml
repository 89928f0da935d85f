# A swarm that learns from its own history. It has no settings.
name: adaptive
