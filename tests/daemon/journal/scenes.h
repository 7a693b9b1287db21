/* Crash tests of what the random workloads never do, since their model knows one name and no empty
 * file. Each is a test for cmocka. */
#ifndef TEST_JOURNAL_SCENES_H
#define TEST_JOURNAL_SCENES_H

void a_journal_follows_a_file_that_is_moved(void **state);
void an_empty_file_gets_its_signature_last(void **state);

#endif
