"""Results directories, ranking and the leaderboard site."""
