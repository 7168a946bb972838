CREATE VIEW standings AS
SELECT player, sum(points) AS points, row_number() OVER (ORDER BY sum(points) DESC, player) AS place
FROM scores
GROUP BY player;
