include $(sort $(wildcard $(BR2_EXTERNAL_PAVO_PATH)/package/*/*.mk))
