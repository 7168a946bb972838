CREATE VIEW pages AS SELECT page, count(*) AS visits, sum(seconds) AS seconds FROM long_visits GROUP BY page;
