CREATE VIEW page_stats AS
SELECT page, count(*) AS visits, avg(seconds) AS mean_seconds, count(*) FILTER (WHERE seconds < 5) AS bounces
FROM visits
GROUP BY page
HAVING count(*) > 1;
