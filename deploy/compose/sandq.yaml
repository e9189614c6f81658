# The sandboxes of docker-compose.yml's workers; docs/reference/configuration.md has every key.
# To keep your own elsewhere, set SANDQ_CONFIG_DIR to a folder with a sandq.yaml.
sandboxes:
  default:
    image: python:3.13-slim
    # What a job may ask for. verl asks /run_code for 1 GiB.
    memory_ceiling_bytes: 2GiB
    output_ceiling_bytes: 16MiB
