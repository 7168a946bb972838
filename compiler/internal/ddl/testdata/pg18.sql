CREATE TABLE parent (id int PRIMARY KEY, during daterange, CONSTRAINT unique_during UNIQUE (id, during));
CREATE TABLE modern (
    id int CONSTRAINT id_required NOT NULL,
    a int, b int, c int, d int, enforced bool, period int,
    doc jsonb CHECK (json_value(doc, '$.a' RETURNING int) > 0) NOT ENFORCED,
    twice int GENERATED ALWAYS AS (id * 2) VIRTUAL,
    thrice int GENERATED ALWAYS AS (id * (3)) NOT NULL,
    kept int GENERATED ALWAYS AS (json_value(doc, '$.a' RETURNING int)) STORED,
    loose int REFERENCES public.parent NOT ENFORCED,
    tight int REFERENCES parent ENFORCED,
    NOT NULL a,
    CONSTRAINT b_required NOT NULL b NO INHERIT
);
CREATE TABLE heir () INHERITS (modern);
ALTER TABLE modern ADD CONSTRAINT c_required NOT NULL c NOT VALID;
ALTER TABLE modern ADD CONSTRAINT d_required NOT NULL d NOT VALID;
ALTER TABLE modern VALIDATE CONSTRAINT d_required;
ALTER TABLE modern DROP CONSTRAINT id_required, DROP CONSTRAINT modern_a_not_null;
ALTER TABLE modern ALTER kept SET EXPRESSION AS (id + 1), ALTER a SET STATISTICS DEFAULT, ADD later text;
ALTER TABLE modern ADD CONSTRAINT relaxed FOREIGN KEY (a) REFERENCES parent;
ALTER TABLE modern ALTER CONSTRAINT relaxed NOT ENFORCED;
CREATE TABLE rooms (id int4range, during daterange, PRIMARY KEY (id, during WITHOUT OVERLAPS));
CREATE TABLE stays (room int4range, during daterange, FOREIGN KEY (room, PERIOD during) REFERENCES rooms (id, PERIOD during));
CREATE DOMAIN required AS int CONSTRAINT given NOT NULL;
