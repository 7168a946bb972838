CREATE TABLE readings (id integer PRIMARY KEY, exact numeric, rough double precision, lasted interval);
