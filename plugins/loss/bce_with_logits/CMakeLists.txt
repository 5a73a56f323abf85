snug_bundled_plugin(SOURCES bce_with_logits.c ../shared/terms.c ../shared/metrics.c ../shared/weights.c)
