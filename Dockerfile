# The full image has git, which the build uses to stamp the commit.
FROM python:3.13-trixie AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /src
COPY requirements/build.txt requirements/runtime.txt requirements/
RUN python -m venv --without-pip /opt/headway \
    && python -m pip install --no-deps --require-hashes --requirement requirements/build.txt \
    && python -m pip --python /opt/headway install --no-deps --require-hashes --requirement requirements/runtime.txt
COPY . .
RUN python -m hatchling build --target wheel \
    && python -m pip --python /opt/headway install --no-deps dist/*.whl

FROM python:3.13-slim-trixie
COPY --from=build /opt/headway /opt/headway
ENV PATH=/opt/headway/bin:$PATH PYTHONUNBUFFERED=1 HEADWAY_LISTEN=0.0.0.0:8787
# Numeric, so that Kubernetes can tell that it is not root.
USER 10001:10001
EXPOSE 8787
# http.client ignores HTTP_PROXY, which urllib would follow.
HEALTHCHECK --interval=15s --timeout=5s --start-period=15s CMD ["python", "-c", "\
import http.client, os, sys; \
proxy = http.client.HTTPConnection('127.0.0.1', int(os.environ['HEADWAY_LISTEN'].rpartition(':')[2]), timeout=3); \
proxy.request('GET', '/_headway/health'); \
sys.exit(proxy.getresponse().status != 200)"]
ENTRYPOINT ["headway"]
CMD ["serve"]
