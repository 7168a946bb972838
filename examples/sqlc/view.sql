CREATE VIEW post_scores AS
SELECT post_id, count(*) AS votes, sum(points) AS score
FROM votes
GROUP BY post_id;
