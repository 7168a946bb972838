INSERT INTO staff VALUES (1, NULL), (2, 1), (3, 2), (4, 3), (5, 1);
UPDATE staff SET manager_id = 5 WHERE id = 2;
-- A cycle that no longer hangs from the top.
UPDATE staff SET manager_id = 4 WHERE id = 2;
UPDATE staff SET manager_id = NULL WHERE id = 3;
DELETE FROM staff WHERE id = 1;
TRUNCATE staff;
