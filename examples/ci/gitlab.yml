# Add to .gitlab-ci.yml, and change the build and the test's command.
hunt:
  image:
    name: $CI_REGISTRY_IMAGE/emutrace # Built from images/Dockerfile.
    entrypoint: [""]
  variables:
    EMUTRACE_CACHE: $CI_PROJECT_DIR/.emutrace-cache
  cache:
    key: emutrace
    paths: [.emutrace-cache]
  script:
    - gcc -O1 -g -pthread examples/race.c -o race
    - emutrace hunt --seeds 1:200 --junit hunt.xml ./race
  artifacts:
    when: always
    paths: [trace.*]
    reports:
      junit: hunt.xml
