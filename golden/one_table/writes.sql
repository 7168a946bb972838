INSERT INTO visits VALUES ('/', 3), ('/', 3), ('/about', 40), (NULL, NULL), (NULL, 8);
UPDATE visits SET page = '/about' WHERE seconds = 8;
DELETE FROM visits WHERE page = '/';
TRUNCATE visits;
