INSERT INTO "Field Notes"."group" VALUES (1, 'L', 2), (2, E'it''s */ $body$\n--', 3);
UPDATE "Field Notes"."group" SET "a""b" = 5;
