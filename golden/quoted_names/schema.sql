CREATE SCHEMA "Field Notes";
CREATE TABLE "Field Notes"."group" ("select" integer PRIMARY KEY, "größe $$ %s" text, "a""b" integer);
