"""What a running search needs: the swarm loop, progress and the front."""
