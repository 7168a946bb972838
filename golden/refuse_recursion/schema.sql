CREATE TABLE staff (id integer PRIMARY KEY, manager_id integer);
