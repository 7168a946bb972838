-- name: CreatePost :one
INSERT INTO posts (title) VALUES ($1) RETURNING id;

-- name: Vote :exec
INSERT INTO votes (post_id, voter, points) VALUES ($1, $2, $3)
ON CONFLICT (post_id, voter) DO UPDATE SET points = excluded.points;

-- name: TopPosts :many
SELECT posts.title, post_scores.score
FROM post_scores
JOIN posts ON posts.id = post_scores.post_id
ORDER BY post_scores.score DESC, posts.id
LIMIT $1;
