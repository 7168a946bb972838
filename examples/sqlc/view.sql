CREATE VIEW post_scores AS
SELECT post_id, count(*) AS votes, sum(points) AS score, count(*) FILTER (WHERE points > 0) AS upvotes
FROM votes
GROUP BY post_id;
