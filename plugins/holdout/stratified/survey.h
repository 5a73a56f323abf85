/* Finding each sample's key and class. */
#ifndef STRATIFIED_SURVEY_H
#define STRATIFIED_SURVEY_H

#include "division.h"

bool has_classes(const snug_holdout_request *request);
/* Lists the samples in `all`, counts the classes, looks for the saved witnesses and takes the digests. */
snug_status survey_all(division *work);
/* Takes the witnesses from the training part or, if there is no such list, from all samples. */
snug_status survey_witnesses(division *work);

#endif
