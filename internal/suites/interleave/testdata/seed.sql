-- Key 11 has one match, 12 has two, 21 has none, 22 has no facts, and 31 is not used.
DELETE FROM a;
DELETE FROM b;
DELETE FROM c;
INSERT INTO a VALUES (1, 11, 'p', 1), (2, 11, 'q', 2), (3, 12, 'p', 4), (4, 21, 'q', 5), (5, NULL, 'p', 10);
INSERT INTO b VALUES (1, 11, 'north', 1), (2, 12, 'north', 2), (3, 12, 'south', NULL), (4, 22, 'west', 5);
INSERT INTO c VALUES (1, 'north', 'cold', 1), (2, 'south', 'warm', 2);
