CREATE TABLE visits (page text, seconds integer);
