CREATE TABLE staff (id integer PRIMARY KEY, manager_id integer);
CREATE INDEX ON staff (manager_id);
