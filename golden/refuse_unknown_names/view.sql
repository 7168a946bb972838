CREATE VIEW totals AS
SELECT customer, sum(amuont), summ(amount) FROM orders GROUP BY 1;

CREATE VIEW counts AS
SELECT count(*) FROM ordres;
